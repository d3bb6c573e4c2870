"""Saving rendered fragments, without overwriting anything that a person wrote."""

import os
from collections.abc import Mapping
from pathlib import Path

from logisched.model.errors import InputError
from logisched.policy.fragments import SIGNATURE


def save(fragments: Mapping[str, str], folder: Path) -> list[Path]:
    """Write the fragments into a folder. A full disk leaves the old ones as they were."""
    texts = {folder / name: text for name, text in fragments.items()}
    for path in texts:
        if path.exists() and not path.read_bytes().startswith(SIGNATURE.encode()):
            raise InputError(f"{path} was not written by logisched: move it, or use another folder")
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in texts}
    try:
        for path, draft in drafts.items():
            draft.write_text(texts[path], encoding="utf-8")
            draft.chmod(0o644)  # every user's sbatch reads it, whatever the administrator's umask
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    return list(texts)
