"""The hash cache reads an unchanged file once, and never misses a change."""

import os

import pytest

from atriumseg.support import hash_cache
from atriumseg.support.files import hash_file
from atriumseg.support.hash_cache import HashCache


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a").mkdir()
    (path := tmp_path / "a/mask.nrrd").write_bytes(b"old")
    return path


@pytest.fixture
def read_paths(monkeypatch):
    paths = []
    monkeypatch.setattr(hash_cache, "hash_file", lambda path: paths.append(path) or hash_file(path))
    return paths


def hash_in_new_run(path):
    cache = HashCache(path.parents[1])
    digest = cache.hash_file(path)
    cache.save()
    return digest


@pytest.mark.parametrize(("min_age_ns", "expected_count"), [(-(10**9), 1), (10**12, 2)])
def test_only_a_recent_file_is_read_again(
    monkeypatch, path, read_paths, min_age_ns, expected_count
):
    monkeypatch.setattr(hash_cache, "MIN_AGE_NS", min_age_ns)
    assert hash_in_new_run(path) == hash_in_new_run(path) == hash_file(path)
    assert len(read_paths) == expected_count


@pytest.mark.skipif(os.name == "nt", reason="st_ctime is the creation time there")
def test_edit_with_same_size_and_restored_time_is_detected(monkeypatch, path):
    monkeypatch.setattr(hash_cache, "MIN_AGE_NS", -(10**9))
    old_digest, status = hash_in_new_run(path), path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(b"new")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hash_in_new_run(path) == hash_file(path) != old_digest


@pytest.mark.parametrize("text", ["", "[]", '{"a/mask.nrrd": 3}', '{"a/mask.nrrd": [null]}'])
def test_damaged_cache_is_ignored(path, text):
    (path.parents[1] / hash_cache.NAME).write_text(text)
    assert hash_in_new_run(path) == hash_file(path)
