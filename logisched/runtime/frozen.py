"""Importing the user's modules as they were at submission."""

import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location

Sources = Mapping[str, tuple[str, bytes | None]]
"""By module name: its file and source, or a namespace package's folder and None."""


class FrozenLoader(SourceFileLoader):
    """Keeps a module's `__file__`, so that it still finds the data beside it."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> Mapping[str, object]:
        raise OSError("bytecode on disk may be of a later edit")


class FrozenFinder:
    """Finds modules in a snapshot before anywhere else."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        file, source = self._sources[name]
        if source is not None:
            return spec_from_file_location(name, file, loader=FrozenLoader(name, file, source))
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = [file]
        return namespace


def import_from(sources: Sources) -> None:
    """From now on, prefer this snapshot."""
    sys.meta_path.insert(0, FrozenFinder(sources))
