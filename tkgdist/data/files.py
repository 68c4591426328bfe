"""Discovery of a source's files, and of the split that each belongs to."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from posixpath import basename, dirname

from pyarrow import ArrowException
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from tkgdist.config.schema import SPLITS
from tkgdist.data.sources import DATASET_NAMES, is_remote
from tkgdist.errors import UserError
from tkgdist.utils.redaction import redact, redact_uri

_SPLIT_NAME = re.compile(r"(?:.*[_.-])?(train|valid|validation|val|dev|test)(?:\.\w+)?(?:\.gz)?")
_TABLE_NAME = re.compile(r"[^.]+(\.gz)?|.*\.(csv|tsv|txt|tab|parquet|pq)(\.gz|\.gzip)?")
_METADATA_NAME = re.compile(r"(readme|licen[cs]e|sha256sums|stat|\w+2id)(\..*)?")


@dataclass(frozen=True)
class SourceFile:
    """A local or remote input file. `display_path` is its name in messages."""

    filesystem: FileSystem
    path: str
    display_path: str

    def find_sibling(self, name: str) -> "SourceFile | None":
        """Return the file called `name` in the same directory, or None."""
        base_name = basename(self.path)
        path = self.path.removesuffix(base_name) + name
        display_path = self.display_path.removesuffix(base_name) + name
        with report_read_errors(display_path):
            exists = self.filesystem.get_file_info(path).is_file
        return SourceFile(self.filesystem, path, display_path) if exists else None


@dataclass(frozen=True)
class SplitFiles:
    """Files by split. A source without splits has all its files under "train"."""

    files_by_split: dict[str, list[SourceFile]]
    skipped_names: list[str] = field(default_factory=list)


@contextmanager
def report_read_errors(display_path: str) -> Iterator[None]:
    """Convert I/O and file format errors to a UserError that names `display_path`."""
    try:
        yield
    except (OSError, EOFError, ArrowException) as error:
        cause = redact(str(error)).partition("\n")[0].rstrip(". ")
        raise UserError(
            f"Cannot read {display_path}: {cause}. "
            "Check that it is complete and that you may read it."
        ) from None


def find_files(source: str) -> SplitFiles:
    """Return the data files of `source`, which is a file, a directory, a glob or a URI."""
    display_path = redact_uri(source)
    filesystem, path, prefix = open_filesystem(source)
    with report_read_errors(display_path):
        entries, is_single_file = _list_entries(filesystem, path)
        if not entries:
            raise UserError(
                f"No files found at {display_path}. Give a CSV, TSV or Parquet file, a directory, "
                f"a glob, a URI, or one of the names {', '.join(DATASET_NAMES)}."
            )
        groups = {"train": entries} if is_single_file else _group_by_split(entries, display_path)
        files_by_split = {
            split: [SourceFile(filesystem, p, prefix + p) for p in _walk_files(filesystem, group)]
            for split, group in groups.items()
        }
    if not all(files_by_split.values()):
        raise UserError(
            f"{display_path} holds no CSV, TSV or Parquet files. Give the file's own path."
        )
    used_paths = {entry.path for group in groups.values() for entry in group}
    unused_names = [entry.base_name for entry in entries if entry.path not in used_paths]
    skipped_names = [name for name in unused_names if not _METADATA_NAME.fullmatch(name.lower())]
    return SplitFiles(files_by_split, skipped_names)


def open_filesystem(source: str) -> tuple[FileSystem, str, str]:
    """Return the filesystem of `source`, the path in it, and the scheme prefix for messages."""
    if not is_remote(source):
        return LocalFileSystem(), os.path.expanduser(source), ""
    scheme = source.partition("://")[0]
    try:
        filesystem, path = FileSystem.from_uri(source.replace(" ", "%20"))
    except (OSError, ArrowException) as error:
        # A parse error may quote any part of the URI, including credentials.
        cause = redact(str(error)) if isinstance(error, OSError) else "pyarrow does not accept it"
        raise UserError(
            f"Cannot open {redact_uri(source)}: {cause}. Give an s3://, gs://, "
            "hdfs:// or file:// URI with special characters percent-encoded, or download the file."
        ) from None
    return filesystem, path, f"{scheme}://"


def parse_split_name(name: str) -> str | None:
    """Return the split that a file or table called `name` belongs to, or None."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    if match is None:
        return None
    return match[1] if match[1] in SPLITS else "valid"


def _list_entries(filesystem: FileSystem, path: str) -> tuple[list[FileInfo], bool]:
    """Return the entries that `path` matches, and whether it is the path of a single file."""
    info = filesystem.get_file_info(path)
    if info.is_file:
        return [info], True
    if info.type == FileType.Directory:
        entries = filesystem.get_file_info(FileSelector(path))
    elif isinstance(filesystem, LocalFileSystem):
        entries = filesystem.get_file_info(glob.glob(path, recursive=True))
    elif "*" in path:
        prefix, _, suffix = path.partition("*")
        selector = FileSelector(dirname(prefix), allow_not_found=True, recursive="/" in suffix)
        candidates = filesystem.get_file_info(selector)
        entries = [entry for entry in candidates if entry.is_file and fnmatchcase(entry.path, path)]
    else:
        entries = []
    return sorted(filter(_is_visible, entries), key=lambda entry: entry.path), False


def _is_visible(entry: FileInfo) -> bool:
    return not entry.base_name.startswith((".", "_", "~$"))


def _is_table(entry: FileInfo) -> bool:
    name = entry.base_name.lower()
    if not entry.is_file:
        return "=" in name  # A partition, such as year=2014.
    return bool(_TABLE_NAME.fullmatch(name)) and not _METADATA_NAME.fullmatch(name)


def _group_by_split(entries: list[FileInfo], display_path: str) -> dict[str, list[FileInfo]]:
    groups = {}
    for split in SPLITS:
        if matches := [entry for entry in entries if parse_split_name(entry.base_name) == split]:
            # Preprocessing often leaves a train.pickle in addition to train.txt.
            groups[split] = list(filter(_is_table, matches)) or matches
    if not groups:
        return {"train": list(filter(_is_table, entries))}
    if "train" not in groups:
        held_out_name = next(iter(groups.values()))[0].base_name
        raise UserError(
            f"{display_path} has {held_out_name} but no train file. Add one, or give a single file."
        )
    for split, group in groups.items():
        if len(group) > 1:
            raise UserError(
                f"{display_path} has several {split} files: {group[0].path} and {group[1].path}. "
                f"Keep one, or move the parts into a directory named {split}."
            )
    return groups


def _walk_files(filesystem: FileSystem, entries: list[FileInfo]) -> Iterator[str]:
    for entry in entries:
        if entry.is_file:
            yield entry.path
        else:
            children = filesystem.get_file_info(FileSelector(entry.path))
            tables = [child for child in children if _is_visible(child) and _is_table(child)]
            yield from _walk_files(filesystem, sorted(tables, key=lambda table: table.path))
