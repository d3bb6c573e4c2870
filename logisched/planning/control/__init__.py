"""The controller: applies the allocator's plans to a live cluster."""

from logisched.planning.control.controller import Controller, Round
from logisched.planning.control.lease import AnotherController

__all__ = ["AnotherController", "Controller", "Round"]
