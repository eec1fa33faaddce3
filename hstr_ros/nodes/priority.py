"""Which node gets the processor."""

import os

import cv2

NICENESS = 5  # of work that matters less than fusion


def give_way(niceness: int = NICENESS) -> None:
    """Leave the processor to fusion where both want it. Threads started later inherit this."""
    os.nice(niceness)
    cv2.setNumThreads(1)
