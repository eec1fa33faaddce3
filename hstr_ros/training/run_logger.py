"""What a run shows and keeps: progress, validation, TensorBoard's logs and the saved files."""

from __future__ import annotations

import copy
import math
import time

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from hstr_ros.training.footage import Footage
from hstr_ros.training.optimizers import rate_at
from hstr_ros.training.ranges import with_ranges
from hstr_ros.training.run_folder import LOGS, WEIGHTS, RunFolder
from hstr_ros.training.trainer import Trainer
from hstr_ros.training.validation import Validation

_EXPORT_SECONDS = 300  # exporting takes far longer than a checkpoint


class RunLogger:
    def __init__(self, trainer: Trainer, folder: RunFolder, validation: Validation) -> None:
        self.trainer, self.folder, self.validation = trainer, folder, validation
        self._saved, self._exported = trainer.step, -math.inf
        self._logs = SummaryWriter(str(folder.path / LOGS), purge_step=trainer.step + 1)
        self._bar = tqdm(
            None, "training", trainer.recipe.steps, False, initial=trainer.step, disable=None
        )

    def announce(self, footage: Footage, held_out: Footage) -> None:
        trainer, processes = self.trainer, self.trainer.processes
        several = f", {processes.size} processes" * (processes.size > 1)
        self._say(
            f"Training {trainer.recipe.model} on {footage}, validating on {held_out} "
            f"({processes.device.type}, {str(trainer.dtype).rpartition('.')[2]}{several})"
        )
        if trainer.step:
            self._say(f"Resuming {self.folder.path} after step {trainer.step}")

    def add(self, loss: float) -> None:
        step, recipe = self.trainer.step, self.trainer.recipe
        self._bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
        self._bar.update()
        self._logs.add_scalar("train/loss", loss, step)
        self._logs.add_scalar("train/rate", rate_at(step - 1, recipe), step)
        if step % recipe.save_every == 0 and step < recipe.steps:
            self._save()
            if time.monotonic() > self._exported + _EXPORT_SECONDS:
                self._export()

    def finish(self) -> None:
        step, path = self.trainer.step, self.folder.path
        if step != self._saved:
            self._save()
        self._export()
        if step < self.trainer.recipe.steps:
            self._say(f"Saved step {step} in {path}: the same command resumes from there")
        else:
            self._say(f"Wrote {path / WEIGHTS}: use it with --weights {path}")

    def close(self) -> None:
        self._bar.close()
        self._logs.close()

    def _save(self) -> None:
        step = self.trainer.step
        self.folder.save_checkpoint(self.trainer.state())
        self._saved = step
        scores, picture = self.validation(self.trainer.network)
        for metric, values in scores.items():
            for name, value in values.items():
                self._logs.add_scalar(f"validation/{metric}_{name}", value, step)
        self._logs.add_image("validation/bicubic_fused_truth", picture, step, dataformats="HWC")
        self._logs.flush()
        self._say(
            f"Step {step} of {self.trainer.recipe.steps}: "
            f"{scores['psnr']['fused']:.2f} dB, bicubic {scores['psnr']['bicubic']:.2f} dB"
        )

    def _export(self) -> None:
        weights = copy.deepcopy(self.trainer.network).cpu().eval().to_weights()
        self.folder.save_weights(with_ranges(weights))
        self._exported = time.monotonic()

    def _say(self, text: str) -> None:
        with tqdm.external_write_mode():
            print(text, flush=True)
