"""An incoming topic: a subscription that suits any publisher, and a report on its health."""

from __future__ import annotations

import time
from collections import deque
from functools import partial
from typing import Any, Callable

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

# The class is defined in different modules on Humble and Jazzy. This one has it on both.
from rclpy.subscription import Subscription, SubscriptionEventCallbacks

from hstr_ros.fusion.pacing import Cadence
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.health import OK, WARN, Faults, Rate, status
from hstr_ros.nodes.topics import ONE_PUBLISHER, node_name
from hstr_ros.recordings.decode import stamp_seconds
from hstr_ros.recordings.topic_decoder import header_of

DEPTH = 10
BEST_EFFORT = ReliabilityPolicy.BEST_EFFORT
COPY_WINDOW = 5.0  # seconds within which both subscriptions deliver a message that both get


class Inbox:
    """Counts a topic's messages, and passes each to `callback`, which should return quickly.

    A reliable subscriber hears nothing from a best-effort camera, and a best-effort one loses most
    large images. So this is reliable, with a best-effort twin while some publisher needs one.
    """

    def __init__(
        self, node: HstrNode, kind: type, topic: str, callback: Callable[[Any], None]
    ) -> None:
        self.topic = node.resolve_topic_name(topic)
        self.faults, self.cadence = Faults(node.get_logger()), Cadence()
        self.received = 0
        self.publishers: list[str] = []  # their nodes
        self.lost = 0  # messages that the middleware knows it has missed
        self.arrival = time.monotonic()  # of the last message
        self._node, self._topic, self._callback = node, topic, callback
        self._rate = Rate()
        self._kind = kind
        self._twin: Subscription | None = None
        self._unmatched: deque[tuple[float, bool, float]] = deque(maxlen=4 * DEPTH)
        self._main = self._subscribe_reliably()
        node.create_steady_timer(0.5, self._follow_type)

    @property
    def silent(self) -> bool:
        return time.monotonic() - self.arrival > self.cadence.silence

    def diagnose(
        self, name: str, remedy: str, silent_level: bytes = WARN, **values: Any
    ) -> DiagnosticStatus:
        """`remedy` is for silence. Call it at each report."""
        rate, fault = self._rate.update(self.received), self.faults.recent()
        level, message = self._reception(rate)
        if self.silent:
            level, message = silent_level, f"nothing on {self.topic}: {remedy}"
        elif len(self.publishers) > 1:
            names = " and ".join(self.publishers)
            level, message = WARN, f"{self.topic} is published by {names}: {ONE_PUBLISHER}"
        elif fault:
            level, message = WARN, fault
        counts = {
            "topic": self.topic,
            "rate_hz": rate,
            "received": self.received,
            "bad": self.faults.count,
            "last_fault": self.faults.last,
        }
        return status(name, level, message, {**counts, **values})

    def _reception(self, rate: float) -> tuple[bytes, str]:
        return OK, f"{'receiving' if self.received else 'waiting for'} {self.topic}"

    def _subscribe(self, from_twin: bool, qos: Any, **options: Any) -> Subscription:
        events = SubscriptionEventCallbacks(
            incompatible_qos=lambda _: self._follow_publishers(),
            message_lost=self._count_lost,
            use_default_callbacks=False,
        )
        receive = partial(self._receive, from_twin)
        return self._node.create_subscription(
            self._kind, self._topic, receive, qos, event_callbacks=events, **options
        )

    def _subscribe_reliably(self) -> Subscription:
        options = QoSOverridingOptions.with_default_policies()
        return self._subscribe(False, DEPTH, qos_overriding_options=options)

    def _kind_among(self, types: set[str]) -> type:
        """The type to subscribe with, given the names of those that are published."""
        return self._kind

    def _follow_type(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        kind = self._kind_among({each.topic_type for each in publishers})
        if kind is not self._kind:
            for subscription in filter(None, (self._main, self._twin)):
                self._node.destroy_subscription(subscription)
            self._kind, self._twin = kind, None
            self._main = self._subscribe_reliably()
        self._follow_publishers()

    def _follow_publishers(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        offers = [publisher.qos_profile.reliability for publisher in publishers]
        self.publishers = sorted(map(node_name, publishers))
        needed = BEST_EFFORT in offers and self._main.qos_profile.reliability != BEST_EFFORT
        if needed and not self._twin:
            qos = QoSProfile(depth=self._main.qos_profile.depth, reliability=BEST_EFFORT)
            self._twin = self._subscribe(True, qos)
        elif self._twin and not needed:
            self._node.destroy_subscription(self._twin)
            self._twin = None

    def _count_lost(self, event: Any) -> None:
        self.lost += event.total_count_change

    def _receive(self, from_twin: bool, message: Any) -> None:
        # Both hear a reliable camera while a best-effort one is listed, as a killed driver is for
        # 20 s. Each delivery cancels one from the other side, so repeated stamps still pass.
        stamp, now = stamp_seconds(header_of(message)), time.monotonic()
        for entry in self._unmatched:
            if entry[:2] == (stamp, not from_twin) and now - entry[2] < COPY_WINDOW:
                self._unmatched.remove(entry)
                return
        if self._twin:
            self._unmatched.append((stamp, from_twin, now))
        self.received, self.arrival = self.received + 1, now
        self.cadence.add(stamp, now)
        with self.faults.guard(f"a message on {self.topic}"):
            self._callback(message)
