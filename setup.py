"""For tools that cannot install from pyproject.toml alone. colcon uses CMakeLists.txt."""

from setuptools import setup

setup()
