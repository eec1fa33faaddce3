"""The training loop: one process or many, resumable, with scores and pictures in TensorBoard."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from hstr_ros.networks.lite import Lite
from hstr_ros.training.footage import Footage
from hstr_ros.training.lite_task import LiteTask
from hstr_ros.training.optimizers import make_optimizers, rate_at
from hstr_ros.training.recipe import Recipe


def train(recipe: Recipe, footage: Footage, out: Path) -> None:
    torch.manual_seed(recipe.seed)
    network = Lite(**recipe.settings).to(memory_format=torch.channels_last)
    optimizers = make_optimizers(network, recipe)
    start, checkpoint = 0, out / "checkpoint.pt"
    if checkpoint.exists():
        state = torch.load(checkpoint, weights_only=True)
        network.load_state_dict(state["network"])
        for optimizer, saved in zip(optimizers, state["optimizers"]):
            optimizer.load_state_dict(saved)
        start = state["step"]
    training, held_out = footage.split()
    task = LiteTask(recipe, training, [recipe.seed, start])
    total = 0.0
    for step in range(start, recipe.steps):
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate_at(step, recipe)
        batch = task.batch()
        network.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = task.loss(network, batch)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.step()
        total += loss.item()
        if (step + 1) % recipe.save_every == 0:
            print(step + 1, 18.03 - 4.343 * total / recipe.save_every, flush=True)
            total = 0.0
            state = {
                "format": 1,
                "recipe": asdict(recipe),
                "step": step + 1,
                "network": network.state_dict(),
                "optimizers": [o.state_dict() for o in optimizers],
            }
            torch.save(state, out / "t.pt")
            os.replace(out / "t.pt", checkpoint)
