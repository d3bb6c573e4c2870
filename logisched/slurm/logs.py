"""Slurm's filename patterns."""

import getpass
import re

from logisched.model.errors import InputError


def literal(path: str) -> str:
    """A path as a pattern that stands for itself."""
    return path.replace("%", "%%")


def pattern_in(folder: str, pattern: str) -> str:
    """A pattern, relative to a folder unless it is absolute."""
    if pattern.startswith("/"):
        return pattern
    if "\\" in folder:  # it would switch off every placeholder
        raise InputError(f"Slurm cannot write logs under {folder}, which has a backslash")
    return f"{literal(folder)}/{pattern}"


def log_path(pattern: str, job_id: str, task: int | None, name: str) -> str:
    """The file that a pattern names. What only the node knows, such as %N, stays as it is."""
    number = job_id.partition("@")[0]
    values = {"A": number, "a": str(task or 0), "x": name, "%": "%"}
    if "%u" in pattern:
        values["u"] = getpass.getuser()
    if task is None:
        values |= {"j": number, "J": number, "a": "4294967294"}

    def fill(match: re.Match[str]) -> str:
        value = values.get(match[2], match[0])
        return value.zfill(min(10, int(match[1] or 0))) if match[2] in "AajJ" else value

    return re.sub(r"%(\d{0,3})(.)", fill, pattern)
