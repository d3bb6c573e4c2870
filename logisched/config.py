"""Finding and reading logisched.toml."""

import os
import tomllib
from pathlib import Path

from pydantic import ValidationError

from logisched.model.base import explain
from logisched.model.errors import ConfigError
from logisched.model.site import Site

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
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ConfigError(f"{path}: a config may be at most 1 MiB")
        return Site(**tomllib.loads(text))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: save it as UTF-8, as TOML requires") from None
    except RecursionError:
        raise ConfigError(f"{path}: it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {explain(error)}") from None


def _refuse_planted(path: Path) -> None:
    # A config can run commands, and anyone can leave one in a folder such as /tmp.
    if path.parent.stat().st_mode & 0o002 and path.lstat().st_uid not in (0, os.geteuid()):
        raise ConfigError(
            f"{path.absolute()} is another user's, in a folder that anyone can write to. "
            "To use it all the same, name it in LOGISCHED_CONFIG."
        )
