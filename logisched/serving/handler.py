"""The user's code in a replica, and the JSON types around it."""

import inspect
import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic import PydanticUserError, TypeAdapter

from logisched.model.errors import InputError
from logisched.serving.errors import ServiceError

In = TypeVar("In")
Out = TypeVar("Out")


class Handler(ABC, Generic[In, Out]):
    """A handler with a model to load, or a faster way to answer many requests at once.

    Anything simpler can be a plain function. Either way, the annotations are the JSON types.
    """

    def load(self) -> None:
        """Run once in each replica, before it takes requests."""

    @abstractmethod
    def __call__(self, request: In, /) -> Out:
        """Answer one request. Raise `InputError` to refuse it."""

    def batch(self, requests: list[In]) -> list[Out]:
        """Answer several requests, in order."""
        return [self(request) for request in requests]


class _Function(Handler[In, Out]):
    def __init__(self, function: Callable[[In], Out]) -> None:
        self.function = function

    def __call__(self, request: In, /) -> Out:
        return self.function(request)


class Endpoint:
    """A handler with its request and reply types: what is shipped to the replicas."""

    def __init__(self, handler: Callable[[Any], Any]) -> None:
        self.handler = handler if isinstance(handler, Handler) else _Function(handler)
        # Resolved here: the names in annotations do not travel with a pickled function.
        self.request_type, self.reply_type = _annotations(handler)


def _annotations(handler: Callable[[Any], Any]) -> tuple[Any, Any]:
    if inspect.isclass(handler) or inspect.iscoroutinefunction(handler):
        raise ServiceError(f"{handler!r} must be a plain function or an instance of Handler.")
    try:
        signature = inspect.signature(handler, eval_str=True)
        [argument] = signature.bind(None).arguments
        annotated = signature.parameters[argument].annotation, signature.return_annotation
        request, reply = (Any if hint is signature.empty else hint for hint in annotated)
        TypeAdapter(request), TypeAdapter(reply)
    except (NameError, PydanticUserError) as error:
        cause = str(error).splitlines()[0]
        raise ServiceError(f"The annotations of {handler!r} are no JSON types: {cause}") from None
    except (TypeError, ValueError) as error:
        raise ServiceError(f"{handler!r} must take one argument, the request: {error}") from None
    return request, reply


def import_handler(path: str) -> Callable[[Any], Any]:
    """The handler that `module:name` or `file.py:name` means. A Handler class is instantiated."""
    module, colon, name = path.rpartition(":")
    if not (module and colon and name):
        raise InputError(f"Name the handler as MODULE:NAME, such as app:predict, not {path!r}.")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = folder / Path(module).parent, Path(module).stem
    sys.path.insert(0, str(folder))
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
        is_handler_class = inspect.isclass(found) and issubclass(found, Handler)
        return cast(Callable[[Any], Any], found() if is_handler_class else found)
    except Exception as error:  # importing runs the user's code
        raise InputError(f"Cannot load {path}: {type(error).__name__}: {error}") from error
