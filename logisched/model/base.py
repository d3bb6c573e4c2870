"""The base of everything that users configure."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """Immutable, and strict about names, so that a typo is an error and not a default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        hide_input_in_errors=True,  # values may be secrets
        defer_build=True,  # most commands use few of these models
    )


def explain(error: ValidationError) -> str:
    """Each problem as `where: what`, without pydantic's framing."""
    problems = []
    for problem in error.errors():
        where = ".".join(map(str, problem["loc"]))
        what = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            what = "no such setting"
        problems.append(f"{where}: {what}" if where else what)
    return "; ".join(problems)
