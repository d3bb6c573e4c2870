"""Saving rendered fragments, without overwriting anything that a person wrote."""

import os
from collections.abc import Mapping
from pathlib import Path

from logisched.model.errors import InputError
from logisched.policy.fragments import SIGNATURE


def save(fragments: Mapping[str, str], folder: Path) -> list[Path]:
    """Write each fragment into a folder, whole or not at all."""
    texts = {folder / name: text for name, text in fragments.items()}
    for path in texts:
        if path.exists() and not path.read_bytes().startswith(SIGNATURE.encode()):
            raise InputError(f"{path} was not written by logisched: move it, or use another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.write_text(text, encoding="utf-8")
        draft.chmod(0o644)  # every user's sbatch reads it, whatever the administrator's umask
        draft.replace(path)
    return list(texts)
