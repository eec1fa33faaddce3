"""Fuse a fast, coarse camera and a sharp, slow one into fast, sharp video."""

from hstr_ros.errors import HstrError
from hstr_ros.fusion.fuser import Frame, Fuser
from hstr_ros.registration import Registration, register

__all__ = ["Frame", "Fuser", "HstrError", "Registration", "register"]
