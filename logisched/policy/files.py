"""Saving rendered fragments, without overwriting anything that a person wrote."""

from collections.abc import Mapping
from pathlib import Path

from logisched.model.errors import InputError
from logisched.policy.fragments import SIGNATURE
from logisched.user_files import read_bytes, write_file


def save(fragments: Mapping[str, str], folder: Path) -> list[Path]:
    """Write the fragments into a folder. Each is replaced whole, or not at all."""
    texts = {folder / name: text for name, text in fragments.items()}
    for path in texts:
        if path.exists() and not read_bytes(path).startswith(SIGNATURE.encode()):
            raise InputError(f"{path} was not written by logisched: move it, or use another folder")
    for path, text in texts.items():
        write_file(path, text.encode())
        path.chmod(0o644)  # every user's sbatch reads it, whatever the administrator's umask
    return list(texts)
