"""The faults that the soak throws in. Each holds for a few seconds, and then ends."""

from __future__ import annotations

import array
import time
from contextlib import contextmanager
from typing import Any, Callable, ContextManager, Iterator

import cv2
import numpy as np
import rclpy
from foxglove_msgs.msg import CompressedVideo
from live_graph import CAMERAS, IMAGE, Bench
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image

SECOND = 10**9
VIEWS = {
    "hstr/preview/compressed": CompressedImage,
    "hstr/image/compressed": CompressedImage,
    "hstr/image/h264": CompressedVideo,
}
LOW, REFERENCE = ("low",), ("reference",)
ENCODINGS = {
    "rgb8": lambda image: image[..., ::-1],
    "bgra8": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2BGRA),
    "mono8": lambda image: image[..., 1],
    "mono16": lambda image: image[..., 1].astype("<u2") * 257,
    "bayer_rggb8": lambda image: image[..., 1],
    "bgr8": lambda image: np.pad(image.reshape(len(image), -1), ((0, 0), (0, 8))),  # padded rows
}


class Episode:
    """One spell of a fault. Its methods make the message that a camera sends, or None."""

    def __init__(self, bench: Bench, random: np.random.Generator) -> None:
        self.bench, self.random = bench, random
        self.draw = random.random()  # holds for the whole spell
        self.first: dict[str, Any] = {}
        self.message = bench.cameras.message

    def spoil(self, image: np.ndarray, stamp: int) -> Image:
        message = self.message(image, stamp)
        field, value = [
            ("step", 0),
            ("data", message.data[: len(message.data) // 4]),
            ("data", array.array("B")),
            ("encoding", f"unknown{stamp}"),
            ("height", 2**31),
            ("width", 0),
            ("is_bigendian", 1),  # harmless
        ][self.random.integers(7)]
        setattr(message, field, value)
        return message

    def encode(self, image: np.ndarray, stamp: int) -> Image:
        message = self.message(image, stamp)
        message.encoding = list(ENCODINGS)[stamp // (SECOND // 2) % len(ENCODINGS)]
        message.data = array.array("B", ENCODINGS[message.encoding](image).tobytes())
        message.step = len(message.data) // message.height
        return message

    def resize(self, image: np.ndarray, stamp: int) -> Image:
        """To another size in each spell, so that whatever is kept for each size piles up."""
        factor = 0.5 + 0.45 * self.draw
        small = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        return self.message(small, stamp)

    def held(self, key: Any, value: Any) -> Any:
        return self.first.setdefault(key, value)


Sender = Callable[[Episode, np.ndarray, int], Any]


def _stamps(change: Callable[[Episode, int], int]) -> Sender:
    return lambda spell, image, stamp: spell.message(image, int(change(spell, stamp)))


def _pictures(change: Callable[[Episode, np.ndarray], np.ndarray]) -> Sender:
    return lambda spell, image, stamp: spell.message(change(spell, image), stamp)


def _exposed(gain: float, lift: float = 0) -> Sender:
    return _pictures(lambda _, image: cv2.convertScaleAbs(image, alpha=gain, beta=lift))


def _losing(share: float) -> Sender:
    return lambda spell, *frame: None if spell.random.random() < share else spell.message(*frame)


# The cameras that each strikes, and what they then send.
CAMERA_FAULTS: dict[str, tuple[tuple[str, ...], Sender]] = {
    "bad and truncated messages": (CAMERAS, Episode.spoil),
    "low camera silent": (LOW, _losing(1)),
    "reference camera silent": (REFERENCE, _losing(1)),
    "half the frames lost": (CAMERAS, _losing(0.5)),
    "stamps zero": (CAMERAS, _stamps(lambda *_: 0)),
    "stamps repeated": (LOW, _stamps(lambda spell, stamp: spell.held("stamp", stamp))),
    "stamps out of order": (LOW, _stamps(lambda s, t: t - int(s.random.integers(SECOND // 8)))),
    "stamps looping": (CAMERAS, _stamps(lambda s, t: s.held("t", t) + (t - s.first["t"]) % SECOND)),
    "clock a day ahead": (CAMERAS, _stamps(lambda _, stamp: stamp + 86400 * SECOND)),
    "reference an hour behind": (REFERENCE, _stamps(lambda _, stamp: stamp - 3600 * SECOND)),
    "reference 400 ms ahead": (REFERENCE, _stamps(lambda _, stamp: stamp + 4 * SECOND // 10)),
    "low camera resized": (LOW, Episode.resize),
    "reference resized": (REFERENCE, Episode.resize),
    "encodings changing": (CAMERAS, Episode.encode),
    "darkness": (CAMERAS, _exposed(0.02)),
    "glare": (LOW, _exposed(2.5, 60)),
    "low camera frozen": (LOW, _pictures(lambda spell, image: spell.held("image", image))),
    "reference frozen": (REFERENCE, _pictures(lambda spell, image: spell.held("image", image))),
    "reference looking elsewhere": (REFERENCE, _pictures(lambda _, image: cv2.flip(image, 0))),
}


@contextmanager
def _restart(bench: Bench, qos: Any = 10) -> Iterator[None]:
    """The new driver has this QoS, and the one after it the usual."""
    bench.cameras.stop()
    bench.cameras.start(qos)
    yield
    bench.cameras.stop()
    bench.cameras.start()


@contextmanager
def _stuck_subscriber(bench: Bench) -> Iterator[None]:
    """A reliable one that takes nothing."""
    node = rclpy.create_node("stuck", namespace=bench.namespace)
    node.create_subscription(Image, IMAGE, print, 1)
    yield
    node.destroy_node()


@contextmanager
def _viewer(bench: Bench) -> Iterator[None]:
    start = time.monotonic()
    subscriptions = {topic: bench.listen(kind, topic) for topic, kind in VIEWS.items()}
    yield
    for topic, subscription in subscriptions.items():
        bench.node.destroy_subscription(subscription)
        bench.listened[topic] += time.monotonic() - start


@contextmanager
def _window(bench: Bench) -> Iterator[None]:
    width, height = bench.cameras.sizes["low"]
    _set_roi(bench, [width // 4, height // 4, width // 2, height // 2])
    yield
    _set_roi(bench, [0, 0, 0, 0])


def _set_roi(bench: Bench, roi: list[int]) -> None:
    client = next(bench.node.clients, None) or bench.node.create_client(
        SetParameters, "fusion_node/set_parameters"
    )
    client.wait_for_service(10)
    client.call_async(
        SetParameters.Request(parameters=[Parameter("roi", value=roi).to_parameter_msg()])
    )


GRAPH_FAULTS: dict[str, Callable[[Bench], ContextManager[None]]] = {
    "cameras restarted": _restart,
    "cameras best effort": lambda bench: _restart(bench, qos_profile_sensor_data),
    "stuck subscriber": _stuck_subscriber,
    "viewers": _viewer,
    "roi set in flight": _window,
}
FAULTS = [*CAMERA_FAULTS, *GRAPH_FAULTS]


def throw(name: str, bench: Bench, seconds: float, random: np.random.Generator) -> None:
    if name in GRAPH_FAULTS:
        with GRAPH_FAULTS[name](bench):
            bench.play(seconds)
        return
    (struck, send), spell = CAMERA_FAULTS[name], Episode(bench, random)
    for stamp in bench.moments(seconds):
        for camera, image in bench.cameras.take():
            message = send(spell, image, stamp) if camera in struck else spell.message(image, stamp)
            if message is not None:
                bench.cameras.publish(camera, message)
