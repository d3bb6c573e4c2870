"""cloudpickle, less its habit of dropping the file names that a remote traceback needs."""

import io
import marshal
from collections import ChainMap
from types import CodeType

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table = ChainMap(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))},
        cloudpickle.Pickler.dispatch_table,
    )


def dumps(value: object) -> bytes:
    """A pickle for the same minor version of Python."""
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
