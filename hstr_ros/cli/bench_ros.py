"""`hstr bench --only ros`: what messages and overload cost, timed with the nodes' own code."""

from __future__ import annotations

import time
import uuid
from typing import Iterator

import numpy as np
import rclpy
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from hstr_ros.core.images import Size
from hstr_ros.evaluation.bench import RATE, FrameTimes, Row, measure
from hstr_ros.fusion.lookahead import MAX_HELD
from hstr_ros.nodes.parameters import SETTINGS
from hstr_ros.nodes.publisher import CameraPublisher, to_image_message
from hstr_ros.nodes.worker import Backlog, Worker
from hstr_ros.recordings.decode import decode

PERIODS = 3  # that each frame takes, under overload


def time_messages(size: Size, seconds: float) -> Iterator[Row]:
    """The listener is in this process, so the way between processes is not in these times."""
    image = np.full((size[1], size[0], 3), 128, np.uint8)
    sent = serialize_message(to_image_message(Header(), image))
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node(f"hstr_bench_{uuid.uuid4().hex}", context=context)
    try:
        node.create_subscription(Image, "~/image", lambda _: None, 1)
        publisher = CameraPublisher(node, "~/image")
        steps = {
            "ROS, image to message": lambda: to_image_message(Header(), image),
            "ROS, that and publishing": lambda: publisher.publish(Header(), image, {}),
            "ROS, bytes received to image": lambda: decode(deserialize_message(sent, Image)),
        }
        for name, step in steps.items():
            timing = measure(step, seconds / len(steps), warm_up=12)
            yield Row(name, size, rclpy.get_rmw_implementation_identifier(), timing)
    finally:
        node.destroy_node()
        context.try_shutdown()


def time_overload(size: Size, seconds: float) -> Iterator[Row]:
    """From a frame's arrival to the end of its work. The two halves show whether that grows."""
    backlog: Backlog[float] = Backlog(MAX_HELD)
    latencies: list[float] = []

    def step() -> bool:
        arrival = backlog.take(time.monotonic())
        if arrival is not None:
            time.sleep(PERIODS / RATE)
            latencies.append(time.monotonic() - arrival)
        return arrival is not None

    worker, sent = Worker(step), 0
    try:
        while sent < seconds * RATE or len(latencies) < 2:
            now, sent = time.monotonic(), sent + 1
            backlog.put(now, now + SETTINGS["max_backlog"].default)
            worker.wake()
            time.sleep(1 / RATE)
    finally:
        worker.stop()
    note = f"a wait of {PERIODS} frame periods; {backlog.dropped} of {sent} frames dropped"
    middle = len(latencies) // 2
    for half, times in ("first", latencies[:middle]), ("second", latencies[middle:]):
        yield Row(
            f"latency under overload, {half} half", size, note, FrameTimes.of(times), rate=False
        )
