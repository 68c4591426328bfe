"""A path on a disk or in an object store, whose files are written atomically."""

import json
import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem

from tkgdist.data.files import open_filesystem


@dataclass(frozen=True)
class StoragePath:
    filesystem: FileSystem
    path: str
    scheme: str = ""

    @classmethod
    def from_location(cls, location: str | os.PathLike[str]) -> "StoragePath":
        filesystem, path, scheme = open_filesystem(os.fspath(location))
        if isinstance(filesystem, LocalFileSystem):
            return cls(filesystem, os.path.abspath(path))
        return cls(filesystem, path.rstrip("/"), scheme)

    def __str__(self) -> str:
        """Return the location without credentials."""
        return self.scheme + self.path

    def __truediv__(self, name: str) -> "StoragePath":
        return StoragePath(self.filesystem, self._join(name), self.scheme)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "StoragePath":
        return StoragePath(self.filesystem, posixpath.dirname(self.path), self.scheme)

    def contains(self, name: str) -> bool:
        return self.filesystem.get_file_info(self._join(name)).type != FileType.NotFound

    def list_names(self) -> list[str]:
        entries = self.filesystem.get_file_info(FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream(self._join(name), compression=None) as stream:
            return stream.read()

    def write(self, name: str, content: bytes | str) -> None:
        data, target = content.encode() if isinstance(content, str) else content, self._join(name)
        if self.scheme:  # An object store shows an upload only once it is complete.
            with self.filesystem.open_output_stream(target, compression=None) as stream:
                stream.write(data)
            return
        os.makedirs(posixpath.dirname(target), exist_ok=True)
        partial_path = f"{target}.{uuid4().hex[:8]}.partial"
        try:
            with open(partial_path, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial_path, target)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial_path)

    def append(self, name: str, content: bytes) -> None:
        if self.scheme:
            self.write(name, (self.read(name) if self.contains(name) else b"") + content)
        else:
            with open(self._join(name), "ab") as file:
                file.write(content)

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(name))

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False) + "\n")

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self._join(name))

    def _join(self, name: str) -> str:
        return posixpath.join(self.path, name)
