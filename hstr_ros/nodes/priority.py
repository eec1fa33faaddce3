"""Which node gets the processor."""

import os

import cv2

NICENESS = 5


def give_way() -> None:
    """Leave the processor to fusion where both want it. Threads started later inherit this."""
    os.nice(NICENESS)
    cv2.setNumThreads(1)
