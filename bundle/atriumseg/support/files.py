"""Write files atomically, and back up user-edited files instead of overwriting them."""

import csv
import glob
import hashlib
import io
import itertools
import json
import logging
import os
import re
import secrets
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from atriumseg.support.locks import LEASE_SUFFIX, acquire_lock

logger = logging.getLogger(__name__)
LOCK_NAME, MANIFEST_NAME = ".atriumseg.lock", ".atriumseg.json"
PARTIAL_PREFIX, PARTIAL_LOCK_SUFFIX = ".partial-", ".lock"
MAX_LEASE_AGE_SECONDS = 600
# The start of a spreadsheet formula, with or without escaping quotes. The report uses it too.
FORMULA_PATTERN = r"'*\s*[=+@-]"


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree, as far as that is possible."""
    with suppress(OSError):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


def get_partial_lock(partial: Path) -> Path:
    return partial.with_name(partial.name + PARTIAL_LOCK_SUFFIX)


def remove_stale_partials(directory: Path) -> None:
    """Remove the partial files and directories whose writer no longer holds their lock."""
    names = {name for name in os.listdir(directory) if name.startswith(PARTIAL_PREFIX)}
    for name in {n.removesuffix(LEASE_SUFFIX).removesuffix(PARTIAL_LOCK_SUFFIX) for n in names}:
        partial, lock = directory / name, get_partial_lock(directory / name)
        lease = lock.with_name(lock.name + LEASE_SUFFIX)
        with suppress(OSError):  # filelock.Timeout is one
            # One attempt to lock cannot see a lease expire that another host holds.
            if lease.exists() and time.time() - lease.stat().st_mtime > MAX_LEASE_AGE_SECONDS:
                lease.unlink()
            with acquire_lock(lock, blocking=False):
                remove_path(partial)
            lock.unlink()


@contextmanager
def reserve_partial_path(path: Path) -> Iterator[Path]:
    """Yield an unused hidden path beside `path`, with its suffix, and remove it afterwards.

    Files left by a killed process are removed by the next write to the same directory.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_stale_partials(path.parent)
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name}")
    try:
        with acquire_lock(get_partial_lock(partial)):
            yield partial
    finally:
        remove_path(partial)
        remove_path(get_partial_lock(partial))


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path with the same suffix, and rename it to `path` on success."""
    with reserve_partial_path(path) as partial:
        yield partial
        os.replace(partial, path)


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as partial:
        partial.write_bytes(content)


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encode_text(text))


def format_json(content: Any) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    write_text(path, format_json(content))


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or {} if it is missing, invalid or of another type."""
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError, RecursionError:
        return {}
    return content if isinstance(content, dict) else {}


def lock_directory(directory: Path) -> AbstractContextManager[None]:
    """Return the lock for modifying `directory`, which several processes may share."""
    directory.mkdir(parents=True, exist_ok=True)
    return acquire_lock(directory.resolve() / LOCK_NAME)


def is_backup(path: Path) -> bool:
    return bool(re.search(r"\.kept\d+(\.|$)", path.name))


def find_backup_path(path: Path, reserved_names: Collection[str] = ()) -> Path:
    """Return the first unused path among name.kept1.ext, name.kept2.ext and so on."""
    suffix = "" if path.is_dir() else "".join(path.suffixes[-2 if path.suffix == ".gz" else -1 :])
    stem = path.name.removesuffix(suffix)
    names = (path.with_name(f"{stem}.kept{number}{suffix}") for number in itertools.count(1))
    return next(name for name in names if not name.exists() and name.name not in reserved_names)


def move_to_backup(path: Path) -> Path:
    """Rename `path` to a backup path, and return that."""
    return path.rename(find_backup_path(path))


def copy_to_backup(path: Path) -> Path | None:
    """Copy `path` to a backup path and return that, or None if an identical backup exists."""
    content = path.read_bytes()
    backups = path.parent.glob(f"{glob.escape(path.stem)}.kept*{path.suffix}")
    if any(
        backup_path.is_file() and backup_path.read_bytes() == content for backup_path in backups
    ):
        return None
    write_bytes(backup := find_backup_path(path), content)
    return backup


def contains_marker(path: Path, *markers: str) -> bool:
    return path.is_file() and any(marker.encode() in path.read_bytes() for marker in markers)


def write_output(path: Path, content: str | bytes, kind: str = "") -> None:
    """Write `content` to `path`, first backing up a file whose hash is not in the manifest.

    `kind` distinguishes two outputs that have the same name.
    """
    content = encode_text(content) if isinstance(content, str) else content
    with lock_directory(path.parent):
        manifest, key = read_json(path.with_name(MANIFEST_NAME)), f"{path.name} {kind}".strip()
        old_hash, new_hash = path.is_file() and hash_file(path), hashlib.sha256(content).hexdigest()
        try:
            if old_hash and old_hash not in (new_hash, *manifest.get(key, ())):
                backup, old_hash = move_to_backup(path), False
                logger.info("%s was edited by the user; backed up as %s.", path.name, backup.name)
            # Record both hashes, so that the manifest is valid if the next write is interrupted.
            write_json(
                path.with_name(MANIFEST_NAME), manifest | {key: [new_hash, old_hash or new_hash]}
            )
            if old_hash != new_hash:
                write_bytes(path, content)
        except PermissionError:  # Windows cannot replace a file that is open
            if not path.is_file() or path.stem.endswith(".new"):
                raise
            write_output(fallback := path.with_stem(f"{path.stem}.new"), content, kind)
            logger.warning("%s is open in another program, so see %s.", path.name, fallback.name)


def escape_cell(value: Any) -> Any:
    """Quote text that a spreadsheet would evaluate, and round floats to 7 significant digits."""
    if isinstance(value, float):
        return float(f"{value:.7g}")
    return f"'{value}" if isinstance(value, str) and re.match(FORMULA_PATTERN, value) else value


def unescape_cell(text: str) -> str:
    """Return `text` without the quote that prevents its evaluation as a formula."""
    return text.removeprefix("'") if re.match(FORMULA_PATTERN, text) else text


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write `rows` as CSV. Non-ASCII text gets a byte order mark, which Excel needs for UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([escape_cell(row.get(column)) for column in columns] for row in rows)
    content = text.getvalue()
    write_output(path, content if content.isascii() else f"\ufeff{content}")


def hash_file(path: Path) -> str:
    """Return the SHA-256 hex digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_output(path: Path) -> None:
    """Remove the generated file at `path`, or move it to a backup if the user edited it."""
    if not path.is_file():
        return
    generated_hashes = read_json(path.with_name(MANIFEST_NAME)).get(path.name)
    if generated_hashes:
        path.unlink() if hash_file(path) in generated_hashes else move_to_backup(path)
