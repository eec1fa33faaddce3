"""What the nodes have in common: parameters from the table, and diagnostics."""

from __future__ import annotations

import os
import re
import socket
from functools import partial
from typing import Any, Callable, Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.timer import Timer

from hstr_ros.nodes import parameters
from hstr_ros.nodes.duplicates import Duplicates
from hstr_ros.nodes.health import OK, WARN, Faults, status
from hstr_ros.nodes.versions import versions
from hstr_ros.nodes.worker import Worker

# The figures in a status, but for image sizes. One that changes is not worth a line in the log.
DRIFTING = re.compile(r"[-+]?\b\d+(\.\d+)?\b")


class HstrNode(Node):
    def __init__(self, name: str, settings: Sequence[str], live: bool = True) -> None:
        """Without `live`, every setting needs a restart."""
        super().__init__(name)
        self.finished = False
        self._settings = [*settings, "diagnostic_period"]
        self._workers: list[Worker] = []
        self._worker_faults = Faults(self.get_logger())
        parameters.declare(self, self._settings, live)
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._logged: dict[str, str] = {}
        self._duplicates = Duplicates(self)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.create_steady_timer(self.setting("diagnostic_period"), self._report)

    def setting(self, name: str) -> Any:
        return parameters.SETTINGS[name].read(name, self.get_parameter(name).value)

    def create_steady_timer(self, period: float, callback: Callable[[], None]) -> Timer:
        """A timer that runs on while simulated time stands still."""
        return self.create_timer(period, callback, clock=self._steady_clock)

    def create_worker(self, step: Callable[[], bool], niceness: int = 0) -> Worker:
        worker = Worker(step, partial(self._worker_faults.guard, "a step of work"))
        worker.submit(partial(os.nice, niceness))  # on Linux, this is for that thread alone
        self._workers.append(worker)
        return worker

    def destroy_node(self) -> None:
        for worker in self._workers:
            worker.stop()
        super().destroy_node()

    def diagnose(self) -> list[DiagnosticStatus]:
        """The state of each of the node's parts. It is called for each report."""
        raise NotImplementedError

    def _report(self) -> None:
        report = DiagnosticArray(status=[*self.diagnose(), self._duplicates.diagnose()])
        report.header.stamp = self.get_clock().now().to_msg()
        for each in report.status:
            self._log_change(each)
        if fault := self._worker_faults.recent():
            report.status.append(status("worker", WARN, fault, {}))
        report.status.append(self._record())
        for each in report.status:
            each.name = f"{self.get_fully_qualified_name()}: {each.name}"
            each.hardware_id = socket.gethostname()
        self._diagnostics.publish(report)

    def _record(self) -> DiagnosticStatus:
        """In every report, so that any piece of a bag says how its frames were made."""
        values = {name: str(self.setting(name)) for name in self._settings}
        values["use_sim_time"] = str(self.get_parameter("use_sim_time").value)
        return status("settings", OK, "versions and parameters", {**versions(), **values})

    def _log_change(self, status: DiagnosticStatus) -> None:
        gist = DRIFTING.sub("", status.message)
        if self._logged.get(status.name) == gist:
            return
        self._logged[status.name] = gist
        if status.level == OK:
            self.get_logger().info(f"{status.name}: {status.message}")
        else:
            self.get_logger().warning(f"{status.name}: {status.message}")
