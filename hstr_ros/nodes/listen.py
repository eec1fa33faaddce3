"""Listens to a live graph for the preflight check. It publishes nothing."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from functools import partial
from typing import Any, Callable, Iterator, Sequence

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSCompatibility, QoSProfile, ReliabilityPolicy, qos_check_compatible
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import SubscriptionEventCallbacks
from sensor_msgs.msg import CameraInfo

from hstr_ros.errors import HstrError
from hstr_ros.evaluation.preflight.finding import FAIL, OK, WARN, Finding
from hstr_ros.evaluation.preflight.observation import Observation, Watch
from hstr_ros.nodes.middleware import loss_remedy
from hstr_ros.nodes.topics import ONE_PUBLISHER, message_type, node_name
from hstr_ros.recordings.bag.library import PICTURE_TYPES
from hstr_ros.recordings.cameras import NOT_CAMERAS, TRANSPORTS, info_topic, raw_topic

DISCOVERY, PATIENCE = 1.5, 6.0  # seconds to wait for topics: at least, and at most
DEPTH = 30
BEST_EFFORT = ReliabilityPolicy.BEST_EFFORT


def observe_graph(
    low: str | None, references: Sequence[str], seconds: float, ros_args: Sequence[str] = ()
) -> Observation:
    try:
        rclpy.init(args=["--ros-args", *ros_args], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise HstrError(f"check what follows --ros-args: {error}") from None
    try:
        return Listener().observe(low, references, seconds)
    finally:
        rclpy.try_shutdown()


class Listener:
    def __init__(self) -> None:
        self._node = rclpy.create_node(f"hstr_check_{os.getpid()}")
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._seen = Observation()
        self._prefix = self._node.get_namespace().rstrip("/") + "/"
        self._reports: dict[str, dict[str, DiagnosticStatus]] = defaultdict(dict)  # node, part
        self._node.create_subscription(DiagnosticArray, "/diagnostics", self._add_report, DEPTH)

    def observe(self, low: str | None, references: Sequence[str], seconds: float) -> Observation:
        low, references = low and self._resolve(low), [self._resolve(x) for x in references]
        self._spin(DISCOVERY)
        self._spin(PATIENCE - DISCOVERY, lambda: self._discovered(low, references))
        known = bool(self._fusion(low))
        self._listen(low, references, seconds)
        if self._fusion(low) and not known:  # DDS may take several seconds to find a node
            for subscription in list(self._node.subscriptions):
                if subscription.msg_type is not DiagnosticArray:
                    self._node.destroy_subscription(subscription)
            self._seen = Observation()
            self._listen(low, references, seconds)
        fusion = self._fusion(low)
        for part in "fusion", "settings":  # where both have a key, the setting is wanted
            self._seen.node.update(_values(fusion[part]) if part in fusion else {})
        if "output" in fusion:
            output = {f"output/{key}": x for key, x in _values(fusion["output"]).items()}
            self._seen.node.update(output, output=fusion["output"].message)
        self._seen.loss_remedy = loss_remedy()
        self._seen.findings += [*self._qos(), *self._health(fusion)]
        return self._seen

    def _listen(self, low: str | None, references: Sequence[str], seconds: float) -> None:
        seen, fusion = self._seen, self._fusion(low)
        cameras = {
            part: _values(x)["topic"] for part, x in fusion.items() if part.endswith(" camera")
        }
        low = cameras.pop("low camera", low)
        references = references or list(cameras.values())
        topics = self._wanted(low, references)
        if not fusion:  # a node hears no other transport than the one it was told
            low, references = low and self._published(low), list(map(self._published, references))
        watches = [seen.watch(topic) for topic in {*topics, *filter(None, [low, *references])}]
        if low and references:
            seen.name(low, references)
            watches = seen.cameras
        heard = [each for each in watches if self._subscribe(each)]
        self._spin(PATIENCE, lambda: all(each.stamps for each in heard))
        self._spin(seconds if any(each.stamps for each in heard) else 0)
        if not seen.low:
            seen.choose(low, references)
        if not watches:
            seen.refusal = (
                "no image topic is published. Start the cameras' drivers, and give this shell "
                f"their ROS_DOMAIN_ID (it has {os.environ.get('ROS_DOMAIN_ID') or 0})"
            )

    def _resolve(self, topic: str) -> str:
        try:
            return self._node.resolve_topic_name(topic)
        except (RuntimeError, ValueError):
            raise HstrError(f"{topic!r} is no topic's name: see `ros2 topic list`") from None

    def _spin(self, seconds: float, until: Callable[[], Any] = bool) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end and not until():
            self._executor.spin_once(timeout_sec=0.1)

    def _add_report(self, report: DiagnosticArray) -> None:
        for status in report.status:
            node, _, part = status.name.partition(": ")
            self._reports[node][part] = status

    def _images(self) -> dict[str, str]:
        """The image topics that have a publisher, with their types."""
        return {
            topic: kind
            for topic, kinds in self._node.get_topic_names_and_types()
            for kind in kinds
            if kind in PICTURE_TYPES and self._node.count_publishers(topic)
        }

    def _published(self, topic: str) -> str:
        images, names = self._images(), [topic, *(f"{topic}/{each}" for each in TRANSPORTS)]
        return next((name for name in names if name in images), topic)

    def _fusion(self, low: str | None) -> dict[str, DiagnosticStatus]:
        """The report of a fusion node in our namespace, and with that low camera."""
        for node, parts in sorted(self._reports.items()):
            if node.startswith(self._prefix) and {"fusion", "low camera"} <= set(parts):
                topic = _values(parts["low camera"])["topic"]
                if not low or raw_topic(low) == raw_topic(topic):
                    return parts
        return {}

    def _wanted(self, low: str | None, references: Sequence[str]) -> list[str]:
        """The topics that may be the cameras: those of the usual names, or else all."""
        named = [low or self._resolve("low/image_raw")]
        named += references or [self._resolve("reference/image_raw")]
        images, named = self._images(), [self._published(each) for each in named]
        if set(named) <= set(images) or (low and references):
            return [each for each in named if each in images]
        return [
            topic
            for topic in images
            if topic.startswith(self._prefix)
            and not raw_topic(topic).endswith(NOT_CAMERAS)
            and topic == self._published(raw_topic(topic))
        ]

    def _discovered(self, low: str | None, references: Sequence[str]) -> bool:
        reporting = self._node.count_publishers("/diagnostics")
        return len(self._wanted(low, references)) > 1 and len(self._reports) >= reporting

    def _subscribe(self, watch: Watch) -> bool:
        """As reliably as the publishers allow, like the nodes. False if there is none."""
        images, topic = self._images(), watch.topic
        if topic not in images:
            others = [each for each in images if not raw_topic(each).endswith(NOT_CAMERAS)]
            watch.silence = "start its driver, or launch with low_topic:= and reference_topic:="
            watch.silence += f" from among {', '.join(sorted(others))}" * bool(others)
            if self._published(topic) != topic:
                watch.silence = f"name {self._published(topic)}, or set image_transport"
            return False
        try:
            kind = message_type(images[topic])
        except HstrError as error:
            watch.silence = str(error)
            return False
        watch.silence = "it has a publisher, so check the camera"
        offers = [x.qos_profile.reliability for x in self._node.get_publishers_info_by_topic(topic)]
        reliability = BEST_EFFORT if BEST_EFFORT in offers else ReliabilityPolicy.RELIABLE
        self._node.create_subscription(
            kind,
            topic,
            partial(self._receive, watch),
            QoSProfile(depth=DEPTH, reliability=reliability),
            event_callbacks=SubscriptionEventCallbacks(message_lost=partial(self._lose, watch)),
        )
        infos = QoSProfile(depth=DEPTH, reliability=BEST_EFFORT)
        self._node.create_subscription(CameraInfo, info_topic(topic), watch.add_info, infos)
        return True

    def _receive(self, watch: Watch, message: Any) -> None:
        self._seen.add(watch, message, time.monotonic())

    def _lose(self, watch: Watch, event: Any) -> None:
        watch.lost = event.total_count

    def _qos(self) -> Iterator[Finding]:
        node, cameras = self._node, [each.topic for each in self._seen.cameras]
        outputs = [
            t for t, _ in node.get_topic_names_and_types() if t.startswith(f"{self._prefix}hstr/")
        ]
        clashes = 0
        for topic in sorted({*cameras, *map(info_topic, cameras), *outputs}):
            publishers = node.get_publishers_info_by_topic(topic)
            refusals: dict[str, list[str]] = defaultdict(list)  # each node's, for each subscription
            for wish in node.get_subscriptions_info_by_topic(topic):
                for offer in publishers:
                    verdict, why = qos_check_compatible(offer.qos_profile, wish.qos_profile)
                    refusals[node_name(wish)].append(
                        why if verdict == QoSCompatibility.ERROR else ""
                    )
            for name, whys in refusals.items():
                if all(whys):
                    clashes += 1
                    text = f"{name} hears nothing on {topic}: {whys[0].replace('ERROR: ', '')}"
                    fix = "match the publisher's QoS; for reliability, set "
                    fix += f"qos_overrides.{topic}.subscription.reliability to best_effort"
                    yield Finding(FAIL, "QoS", text.rstrip(";"), fix)
            if topic in cameras and publishers:
                offers = [each.qos_profile.reliability.name.lower() for each in publishers]
                text = f"{topic} is published {' and '.join(offers).replace('_', ' ')}"
                if len(publishers) > 1:
                    names = " and ".join(sorted(map(node_name, publishers)))
                    yield Finding(WARN, "QoS", f"{text}, by {names}", ONE_PUBLISHER)
                elif not clashes:
                    yield Finding(OK, "QoS", text)

    def _health(self, fusion: dict[str, DiagnosticStatus]) -> Iterator[Finding]:
        """What the nodes beside the fusion node say of themselves. Each message has its fix."""
        beside = next(iter(fusion.values())).name.rpartition("/")[0] if fusion else None
        for node, parts in sorted(self._reports.items()):
            if "settings" in parts and node.rpartition("/")[0] == beside:
                ill = [each for each in parts.values() if each.level != DiagnosticStatus.OK]
                for each in ill:
                    level = WARN if each.level == DiagnosticStatus.WARN else FAIL
                    yield Finding(level, "nodes", f"{each.name}: {each.message}")
                if not ill:
                    yield Finding(OK, "nodes", f"{node} reports no fault")


def _values(status: DiagnosticStatus) -> dict[str, str]:
    return {pair.key: pair.value for pair in status.values}
