"""What can go wrong with a mini cluster."""

from logisched.model.errors import LogischedError


class MiniClusterError(LogischedError):
    """The mini cluster could not do what was asked."""


class NoContainers(MiniClusterError):
    """No container can run on this machine."""
