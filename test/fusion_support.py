"""A generated flight, and the shipped model, for the Fuser's tests."""

from functools import lru_cache
from itertools import islice

import cv2
import numpy as np

from hstr_ros import Fuser
from hstr_ros.core.images import bicubic, resize_matrix, size_of
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.pipeline import fuse_pictures
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig, rig_pictures

SIZE, LOW_SIZE = (384, 240), (96, 60)
ALIGNED = resize_matrix(SIZE, LOW_SIZE)
GROUND = next(iter(Flight(seed=1)))
TRUTHS = [frame[70:310, 140:524].copy() for frame in islice(Flight(seed=1), 13)]
LOWS = [bicubic(truth, LOW_SIZE) for truth in TRUTHS]
ELSEWHERE = cv2.resize(np.rot90(next(iter(Flight(seed=7)))), SIZE)  # no road lines up

shared = lru_cache(None)(Fuser)


def fresh(**settings):
    """Opening a model is slow, so tests share one for each of its settings."""
    fuser = shared(**settings)
    fuser.roi = fuser.max_output = None
    fuser.effort = settings.get("effort", 1)
    for camera in None, "reference":
        fuser.set_lens(None, camera)
    fuser.reset()
    return fuser


def gain(image, low, truth, where=np.s_[:]):
    """Decibels above bicubic."""
    plain = bicubic(low, size_of(truth))
    return psnr(image[where], truth[where]) - psnr(plain[where], truth[where])


def fuse(fuser, index, stamp=None):
    frame = fuser.fuse(LOWS[index], index / 30 if stamp is None else stamp)
    return frame, gain(frame.image, LOWS[index], TRUTHS[index])


def fly(fuser, max_delay=0, frames=TRUTHS, **rig):
    """Each frame between references, with its gain."""
    fuser.reset()
    shots = SimulatedRig(scale=fuser.scale, **rig).shots(frames, 30)
    return [
        (frame, gain(frame.image, low.image, low.origin.truth))
        for low, frame in fuse_pictures(rig_pictures(shots), fuser, max_delay)
        if low.origin.reference is None
    ]


def mean_gain(results):
    return np.mean([decibels for _, decibels in results])
