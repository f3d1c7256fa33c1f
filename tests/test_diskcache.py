import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from srcad import diskcache

posix_only = pytest.mark.skipif(os.name != "posix", reason="tests POSIX permissions")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "nested" / "cache"
    monkeypatch.setenv("SRCAD_CACHE_DIR", str(folder))
    monkeypatch.delenv("SRCAD_CACHE", raising=False)
    return folder


def stored_file(folder, key="key", data=b"machine code"):
    before = set(folder.glob("*"))
    diskcache.store(key, data)
    (path,) = set(folder.iterdir()) - before
    return path


@pytest.mark.parametrize("key", ["key", "", "../../outside", "a\0b", "\udc80", "k" * 5000])
def test_any_key_names_one_file_in_the_folder(folder, key):
    assert diskcache.load(key) is None
    stored_file(folder, key, b"\0data")
    assert diskcache.load(key) == b"\0data"
    assert diskcache.load(key + "x") is None


def test_digest_tells_parts_apart():
    cases = [("ab", "c"), ("a", "bc"), ("abc",), (b"abc",), ("abc", ""), ()]
    assert len({diskcache.digest(*parts) for parts in cases}) == len(cases)


def test_digest_depends_on_the_versions(monkeypatch):
    before = diskcache.digest("f")
    monkeypatch.setattr(diskcache.np, "__version__", "99.0")
    monkeypatch.setattr(diskcache, "_environment", diskcache._environment.__wrapped__)
    assert diskcache.digest("f") != before


def test_another_process_finds_the_entry():
    diskcache.store("key", b"shared")
    script = "from srcad import diskcache; print(diskcache.load('key').decode())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "shared"


@pytest.mark.parametrize("kept", [0, 10, 32, -1])
def test_a_truncated_entry_is_a_miss_and_can_be_rebuilt(folder, kept):
    path = stored_file(folder)
    path.write_bytes(path.read_bytes()[:kept])
    assert diskcache.load("key") is None
    diskcache.store("key", b"again")
    assert diskcache.load("key") == b"again"


def test_an_altered_or_misplaced_entry_is_a_miss(folder):
    path, other = stored_file(folder), stored_file(folder, "other")
    other.write_bytes(path.read_bytes())
    path.write_bytes(path.read_bytes().replace(b"code", b"mode"))
    assert diskcache.load("key") is None
    assert diskcache.load("other") is None


def test_turned_off(folder, monkeypatch):
    path = stored_file(folder)
    monkeypatch.setenv("SRCAD_CACHE", "0")
    diskcache.store("other", b"data")
    assert diskcache.load("key") is None
    assert list(folder.iterdir()) == [path]
    assert "SRCAD_CACHE" in diskcache.info().problem


@posix_only
def test_what_it_creates_is_private(folder):
    path = stored_file(folder)
    assert [each.stat().st_mode & 0o077 for each in (path, folder, folder.parent)] == [0, 0, 0]


@posix_only
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_to_is_not_used(folder, mode):
    path = stored_file(folder)
    folder.chmod(mode)
    diskcache.store("other", b"data")
    assert diskcache.load("key") is None
    assert list(folder.iterdir()) == [path]
    assert "chmod 700" in diskcache.info().problem


@posix_only
def test_only_the_users_own_plain_files_are_read(folder, tmp_path, monkeypatch):
    path = stored_file(folder)
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
        assert diskcache.load("key") is None
    path.chmod(0o666)
    assert diskcache.load("key") is None
    path.chmod(0o600)
    assert diskcache.load("key") == b"machine code"
    path.symlink_to(path.rename(tmp_path / "elsewhere"))
    assert diskcache.load("key") is None


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_keeps_the_old_entry_and_leaves_nothing(folder, monkeypatch, code):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    path = stored_file(folder)
    monkeypatch.setattr(os, "replace", fail)
    monkeypatch.setattr(os, "utime", fail)
    diskcache.store("key", b"new")
    assert diskcache.load("key") == b"machine code"
    assert list(folder.iterdir()) == [path]


def test_a_file_in_place_of_the_folder(folder):
    folder.parent.mkdir()
    folder.write_text("mine")
    diskcache.store("key", b"data")
    assert diskcache.load("key") is None
    assert "not a folder" in diskcache.info().problem


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(diskcache, "SIZE_LIMIT", 1_000_000)
    for number in range(30):
        path = stored_file(folder, str(number), bytes(100_000))
        os.utime(path, (number, number))
        assert diskcache.load("0") is not None
        assert diskcache.info().size <= 1_000_000
    assert diskcache.load("1") is None
    assert diskcache.load("29") is not None


def test_clear_leaves_other_files_alone(folder):
    assert diskcache.clear() == 0
    stored_file(folder)
    (folder / "notes.entry").write_text("mine")
    assert (diskcache.info().entries, diskcache.info().problem) == (1, None)
    assert diskcache.clear() == 1
    assert [path.name for path in folder.iterdir()] == ["notes.entry"]


def test_readers_see_whole_entries_while_others_write():
    versions = [bytes([number]) * 100_000 for number in range(40)]

    def write_then_read(data):
        diskcache.store("key", data)
        return diskcache.load("key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_then_read, versions)) <= set(versions)
