"""Which node gets the processor."""

import os

import cv2


def give_way(niceness: int = 5) -> None:
    """Leave the processor to fusion where both want it. Threads started later inherit this."""
    os.nice(niceness)
    cv2.setNumThreads(1)
