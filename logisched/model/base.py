"""The base of everything that users configure."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, ValidationError

from logisched.model.errors import InputError

MOST_PROBLEMS = 10


class Settings(BaseModel):
    """Immutable, and strict about names, so that a typo is an error and not a default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        hide_input_in_errors=True,  # values may be secrets
        defer_build=True,  # most commands use few of these models
    )


class Arguments(Settings):
    """Settings that users also write in Python, where a mistake raises our own error."""

    if not TYPE_CHECKING:  # checkers go on seeing the fields

        def __init__(self, /, **fields: object) -> None:
            try:
                super().__init__(**fields)
            except ValidationError as error:
                cls = type(self)
                raise InputError(f"{cls.__name__}: {explain(error, cls.model_fields)}") from None

        __init__.__pydantic_base_init__ = True  # or model_validate would call it too


def explain(error: ValidationError, names: Collection[str] = ()) -> str:
    """Each problem as `where: what`, without pydantic's framing. A typo is matched to `names`."""
    from difflib import get_close_matches

    problems = []
    for problem in error.errors()[:MOST_PROBLEMS]:
        where = ".".join(map(str, problem["loc"]))
        what = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            near = get_close_matches(where.lower(), names, n=1)
            what = "no such setting" + (f" (did you mean {near[0]}?)" if near else "")
        elif problem["type"] in ("model_type", "dict_type"):
            what = "should be a table of settings"
        problems.append(f"{where}: {what}" if where else what)
    more = error.error_count() - len(problems)
    return "; ".join(problems) + (f"; and {more:,} more" if more else "")
