"""Finds another running node of the same name, which ROS allows."""

from __future__ import annotations

import math
import os
import time
import uuid

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node
from rclpy.subscription import Subscription

from hstr_ros.errors import HstrError
from hstr_ros.nodes.health import ERROR, OK, WINDOW, status
from hstr_ros.nodes.main import STARTING

PART = "process"


class Duplicates:
    """A killed node stays in the graph for 20 s, so only one that still reports counts.

    The newer node exits, but only while it starts: in flight, both carry on and report an error.
    """

    def __init__(self, node: Node) -> None:
        self._node, self._started = node, time.monotonic()
        self._instance = uuid.uuid4().hex  # two containers may share a host name and a pid
        self._reports: Subscription | None = None
        self._clash, self._heard = "", -math.inf

    def diagnose(self) -> DiagnosticStatus:
        """Call it at each report."""
        node, now = self._node, time.monotonic()
        own = node.get_name(), node.get_namespace()
        listed = node.get_node_names_and_namespaces().count(own) > 1
        if listed and not self._reports:  # reading every report costs time, so only now
            self._reports = node.create_subscription(DiagnosticArray, "/diagnostics", self._add, 10)
        elif self._reports and not listed:
            node.destroy_subscription(self._reports)
            self._reports = None
        values = {"pid": os.getpid(), "instance": self._instance, "uptime_s": now - self._started}
        if now < self._heard + WINDOW:
            return status(PART, ERROR, self._clash, values)
        return status(PART, OK, "running", values)

    def _add(self, report: DiagnosticArray) -> None:
        name, now = self._node.get_fully_qualified_name(), time.monotonic()
        for each in report.status:
            values = {pair.key: pair.value for pair in each.values}
            if each.name == f"{name}: {PART}" and values["instance"] != self._instance:
                self._heard = now
                self._clash = (
                    f"another {name} is running, as process {values['pid']} on "
                    f"{each.hardware_id}: stop one, or give each a namespace of its own"
                )
                if now - self._started < min(float(values["uptime_s"]), STARTING):
                    raise HstrError(self._clash)
