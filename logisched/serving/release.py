"""A handler frozen with the user's modules, so that a replica started weeks later is the same."""

import marshal
import pickle
import sys

import cloudpickle

from logisched.client import sources
from logisched.model.errors import InputError, StorageError
from logisched.runtime.frozen import import_from
from logisched.serving.handler import Endpoint

VERSION = 1


def pack(endpoint: Endpoint) -> bytes:
    """The content of a release's file."""
    try:
        pickled = cloudpickle.dumps(endpoint)
    except Exception as error:  # pickling runs the user's code
        raise InputError(
            f"The handler cannot be pickled: {error}. Create such things in Handler.load()."
        ) from error
    return pickle.dumps((_format(), sources.snapshot().data, sources.own_path(), pickled))


def unpack(data: bytes) -> Endpoint:
    """The handler in a release's file. From now on, this process imports the frozen modules."""
    written_by, modules, path, pickled = pickle.loads(data)
    if written_by != _format():
        raise StorageError(f"The handler is in {written_by}, and this replica reads {_format()}.")
    import_from(marshal.loads(modules))
    sys.path += [entry for entry in path if entry not in sys.path]
    endpoint: Endpoint = pickle.loads(pickled)
    return endpoint


def _format() -> str:
    return f"format {VERSION} of Python {sys.version_info.major}.{sys.version_info.minor}"
