"""Warm replicas and their caller."""

from logisched.serving.handler import Handler, import_handler
from logisched.serving.protocol import Limits
from logisched.serving.service import Service, Status, attach, serve, statuses, stop

__all__ = [
    "Handler",
    "Limits",
    "Service",
    "Status",
    "attach",
    "import_handler",
    "serve",
    "statuses",
    "stop",
]
