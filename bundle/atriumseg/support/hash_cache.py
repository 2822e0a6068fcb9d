"""The hashes of a directory's files, stored so that an unchanged file is not read again."""

import json
import os
import time
from pathlib import Path
from typing import Any

from atriumseg.support.files import hash_file, read_json, write_text

NAME = ".atriumseg.hashes.json"
# A file that is younger may change again within its timestamps' resolution, which is 2 s on FAT.
MIN_AGE_NS = 3 * 10**9


class HashCache:
    """A file is unchanged if its size and both of its timestamps are, as in Git's index.

    Deleting the cache file loses nothing. The caller holds the lock of `directory`.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / NAME
        self.prefix = os.path.join(directory, "") if directory.parts else ""
        self.stored = read_json(self.path)
        self.used: dict[str, list[Any]] = {}

    def hash_file(self, path: Path) -> str:
        """Return the SHA-256 hex digest of `path`, which is below the directory."""
        key, status = str(path).removeprefix(self.prefix), path.stat()
        signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        match self.stored.get(key):
            case [str(digest), *stored_signature] if stored_signature == signature:
                is_reusable = True
            case _:
                age_ns = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)
                digest, is_reusable = hash_file(path), age_ns > MIN_AGE_NS
        if is_reusable:
            self.used[key] = [digest, *signature]
        return digest

    def save(self) -> None:
        """Store the entries that were used, and drop the others."""
        if self.used != self.stored:
            write_text(self.path, json.dumps(self.used))
