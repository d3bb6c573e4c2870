"""Finding and reading logisched.toml."""

import os
import tomllib
from pathlib import Path

from pydantic import ValidationError

from logisched.model.base import explain
from logisched.model.errors import ConfigError, InputError
from logisched.model.site import Site
from logisched.user_files import read_bytes

MAX_BYTES = 2**20


def find_config() -> Path | None:
    """`LOGISCHED_CONFIG`, else the first that exists: this directory's, the user's, the site's."""
    if named := os.environ.get("LOGISCHED_CONFIG"):
        return Path(named)
    for folder in (".", "~/.config/logisched", "/etc/logisched"):
        path = Path(folder, "logisched.toml").expanduser()
        if os.access(path, os.F_OK):
            _refuse_planted(path)
            return path.absolute()
    return None


def load_site(path: str | os.PathLike[str] | None = None) -> Site:
    """The config in a file, in the usual places, or else the defaults."""
    if (path := path or find_config()) is None:
        return Site()
    return parse_site(read_config(path), str(path))


def read_config(path: str | os.PathLike[str]) -> str:
    """A config's text."""
    try:
        return read_bytes(Path(path).expanduser(), MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: save it as UTF-8, as TOML requires") from None
    except InputError as error:
        raise ConfigError(str(error)) from None


def parse_site(text: str, origin: str) -> Site:
    """The config in a text. Errors start with its `origin`."""
    try:
        return Site(**tomllib.loads(text))
    except RecursionError:
        raise ConfigError(f"{origin}: it is nested too deeply") from None
    except ValidationError as error:
        raise ConfigError(f"{origin}: {explain(error, Site.model_fields)}") from None
    except ValueError as error:  # TOML's own, or a number with thousands of digits
        raise ConfigError(f"{origin}: {error}") from None


def _refuse_planted(path: Path) -> None:
    # A config can run commands, and anyone can leave one in a folder such as /tmp.
    if path.parent.stat().st_mode & 0o002 and path.lstat().st_uid not in (0, os.geteuid()):
        raise ConfigError(
            f"{path.absolute()} is another user's, in a folder that anyone can write to. "
            "To use it all the same, name it in LOGISCHED_CONFIG."
        )
