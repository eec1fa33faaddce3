"""Homographies between cameras, and their upkeep over time."""

from hstr_ros.registration.registrar import Registrar, Registration, register

__all__ = ["Registrar", "Registration", "register"]
