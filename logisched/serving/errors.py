"""What can go wrong with a service, or with a call to it."""

from logisched.model.errors import LogischedError


class ServiceError(LogischedError):
    """A service could not be started or changed, or a call to it failed."""


class ServiceNotFound(ServiceError):
    """No service has this name: it was never started, or it was stopped."""


class RequestRefused(ServiceError):
    """The request is too large or does not fit the handler's type. Sending it again is futile."""


class HandlerFailed(ServiceError):
    """The handler raised an exception, or its replicas died while answering."""


class Overloaded(ServiceError):
    """Every replica's queue is full. The request did not run."""


class DeadlineExceeded(ServiceError, TimeoutError):
    """No reply came in time. The request may have run."""
