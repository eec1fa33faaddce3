import pytest
import rclpy
from graph import CONFIG, Graph
from rclpy.signals import SignalHandlerOptions

from hstr_ros.kernels.warm_up import warm_up


def pytest_collection_modifyitems(items):
    for item in items:
        if "graph" in item.fixturenames:  # starting a node takes a second
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def ros():
    warm_up()  # or the first node compiles the kernels, which may outlast a deadline
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.try_shutdown()


@pytest.fixture
def graph(ros, tmp_path):
    """A namespace of its own. Every node in it must exit cleanly at the end."""
    graph = Graph(tmp_path)
    yield graph
    graph.close()


@pytest.fixture
def arguments():
    """Makes the launch file's arguments, as it hands them on."""
    defaults = dict.fromkeys(["reference_topic", "bag", "scale", "roi", "model"], "")
    defaults.update(params_file=str(CONFIG / "drone.yaml"), low_topic="low/image_raw")
    defaults.update(use_sim_time="false", demo="false", log_level="info")
    defaults.update(detection_topic="hstr/image", tracking="true")
    return lambda **given: {**defaults, **given}
