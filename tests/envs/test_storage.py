import functools
import hashlib
import http.server
import io
import tarfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from glimpsegym.envs import UsageError, make_task
from glimpsegym.envs.storage import build_once, download, unpack
from glimpsegym.envs.tasks import mnist, svhn


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder, and the loopback address that serves it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "site").mkdir()
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def md5(content):
    return hashlib.md5(content).hexdigest()


def test_a_download_is_checked_and_kept(site, tmp_path):
    folder, address = site
    (folder / "a.gz").write_bytes(b"whole")
    download(address, {"a.gz": md5(b"whole")}, tmp_path / "cache")
    (folder / "a.gz").unlink()
    assert download(address, {"a.gz": md5(b"whole")}, tmp_path / "cache")[0].read_bytes() == b"whole"


def test_a_partial_download_never_enters_the_cache(site, tmp_path):
    folder, address = site
    (folder / "a.gz").write_bytes(b"who")
    with pytest.raises(UsageError, match="checksum"):
        download(address, {"a.gz": md5(b"whole")}, tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_offline_the_error_says_which_files_to_put_where(site, tmp_path, monkeypatch):
    monkeypatch.setattr(mnist, "ADDRESS", site[1])
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path))
    with pytest.raises(UsageError) as error:
        make_task("mnist").load("train")
    assert all(name in str(error.value) for name in [*mnist.CHECKSUMS, str(tmp_path / "mnist")])


def test_svhn_is_downloaded_unpacked_and_decoded(site, real_data, tmp_path, monkeypatch):
    folder, address = site
    with tarfile.open(folder / "test.tar.gz", "w:gz") as archive:
        archive.add(real_data("originals") / "originals/svhn/test", "test")
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(svhn, "ADDRESS", address)
    monkeypatch.setattr(svhn, "count_entries", lambda folder: 3)
    monkeypatch.setitem(svhn.CHECKSUMS, "test", md5((folder / "test.tar.gz").read_bytes()))
    task = make_task("svhn")
    assert [task.spec.text(label) for label in task.load("test").labels] == ["5", "210", "6"]


def test_archives_cannot_write_outside_their_folder(tmp_path):
    (inside := tmp_path / "inside").mkdir()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../escaped", "x")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    unpack(tmp_path / "a.zip", inside)
    with pytest.raises(UsageError, match=r"a\.tar"):
        unpack(tmp_path / "a.tar", inside)
    assert not (tmp_path / "escaped").exists()


def test_of_two_that_fill_a_cache_one_waits_and_a_failure_leaves_nothing(tmp_path):
    fills = []

    def fill(folder):
        fills.append(folder)
        time.sleep(0.1)
        (folder / "data").write_text("whole")

    with pytest.raises(ZeroDivisionError):
        build_once(tmp_path / "cache", lambda folder: 1 / 0)
    assert not (tmp_path / "cache").exists()
    with ThreadPoolExecutor(2) as pool:
        read = list(pool.map(lambda _: (build_once(tmp_path / "cache", fill) / "data").read_text(), range(2)))
    assert read == ["whole"] * 2 and len(fills) == 1
