"""Settings for every test. Those in ros/ need colcon's install: `make test` provides it."""

import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from hypothesis import HealthCheck, settings

HERE = Path(__file__).resolve().parent

# The same examples on every run, and no verdict that depends on the machine's load.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# Nothing leaves this machine, and runs side by side seldom share a domain.
os.environ.update(
    FASTRTPS_DEFAULT_PROFILES_FILE=str(HERE / "fastdds_loopback.xml"),
    OMP_NUM_THREADS="1",  # on a busy machine, PyTorch's threads spin and wait for one another
    OPENVINO_TELEMETRY_OPTOUT="1",
    ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
    ROS_DOMAIN_ID=str(1 + os.getpid() % 101),
)

# No registry has these for ROS 2. The stand-ins go last on the path, so real ones come first.
if not (find_spec("cv_bridge") and find_spec("message_filters")):
    sys.path.append(str(HERE / "standins"))
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), sys.path[-1]])
    )

# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--require-ros", action="store_true", help="fail, not skip, without colcon's install"
    )


def pytest_ignore_collect(collection_path, config):
    return True if collection_path == HERE / "ros" and _without_ros(config) else None


def pytest_terminal_summary(terminalreporter, config):
    if _without_ros(config):
        terminalreporter.write_line("test/ros needs colcon's install: `make test` includes it")


def _without_ros(config):
    return not config.getoption("--require-ros") and not find_spec("hstr_ros.msg")
