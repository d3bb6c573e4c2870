"""A digest of some work that is the same in every process, which a pickle's bytes are not."""

import dis
import hashlib
import pickle
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from logisched.model.errors import InputError


def fingerprint(value: object) -> str:
    """Equal for equal functions and arguments, whatever the order of sets and dicts.

    Records keep it, so a change to the digest turns every stored key into a conflict.
    """
    try:
        return _digest(value, {}).hex()
    except RecursionError:
        raise InputError("The arguments of a job with a key are nested too deeply") from None


def _digest(value: Any, seen: dict[int, tuple[object, bytes]]) -> bytes:
    """`seen` keeps each object alive, so that its id is not used again."""
    if id(value) in seen:
        return seen[id(value)][1]
    hasher = hashlib.blake2b(type(value).__qualname__.encode(), digest_size=16)
    if isinstance(value, bytes | bytearray):
        hasher.update(value)
    elif value is None or type(value) in (bool, int, float, complex, str):
        hasher.update(ascii(value).encode())
    else:
        seen[id(value)] = value, b"cycle"
        digests = [_digest(part, seen) for part in _parts(value)]
        unordered = type(value) in (set, frozenset, dict)
        hasher.update(b"".join(sorted(digests) if unordered else digests))
        seen[id(value)] = value, hasher.digest()
    return hasher.digest()


def _parts(value: Any) -> list[Any]:
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType) and (
        value.__module__ == "__main__" or "<" in value.__qualname__
    ):
        used = {name: value.__globals__.get(name) for name in _globals_used(value.__code__)}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if isinstance(value, type | FunctionType):
        return [value.__module__, value.__qualname__]
    if hasattr(type(value), "_fingerprint_parts"):
        return [value._fingerprint_parts()]
    with suppress(TypeError, pickle.PicklingError):
        reduced = value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    import cloudpickle

    return [cloudpickle.dumps(value)]


def _globals_used(code: CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(
        *(_globals_used(each) for each in code.co_consts if isinstance(each, CodeType))
    )
