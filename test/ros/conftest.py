import pytest
import rclpy
from graph import Graph
from rclpy.signals import SignalHandlerOptions


@pytest.fixture(scope="session")
def ros():
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.try_shutdown()


@pytest.fixture
def graph(ros, tmp_path):
    """A namespace of its own. Every node in it must exit cleanly at the end."""
    graph = Graph(tmp_path)
    yield graph
    graph.close()
