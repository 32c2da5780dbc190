import errno
import functools
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from unittest.mock import Mock

import pytest
from PIL import Image

from glimpsegym.envs import UsageError, make_task
from glimpsegym.envs.downloads import download, unpack
from glimpsegym.envs.tasks import gtsdb, mnist, svhn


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


def test_a_file_with_no_checksum_must_have_its_size(site, tmp_path):
    folder, address = site
    (folder / "a.zip").write_bytes(b"who")
    with pytest.raises(UsageError, match="size is wrong"):
        download(address, {"a.zip": 5}, tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())
    with pytest.raises(UsageError, match="should have 5 bytes"):
        download(address, {"a.zip": 5}, folder)


def test_an_archive_that_fails_its_own_sums_is_named(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as files:
        files.writestr("photo", "whole")
    archive.write_bytes(archive.read_bytes().replace(b"whole", b"wrong"))
    with pytest.raises(UsageError, match=r"a\.zip cannot be unpacked \(Bad CRC"):
        unpack(archive, tmp_path)


def test_a_full_disk_names_the_path(site, tmp_path, monkeypatch):
    full = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    monkeypatch.setattr("pooch.HTTPDownloader.__call__", full)
    monkeypatch.setattr("zipfile.ZipFile.extractall", full)
    zipfile.ZipFile(tmp_path / "b.zip", "w").close()
    with pytest.raises(UsageError, match=r"cache.a\.zip: No space"):
        download(site[1], {"a.zip": 5}, tmp_path / "cache")
    with pytest.raises(UsageError, match="into: No space"):
        unpack(tmp_path / "b.zip", tmp_path / "into")


def test_road_signs_are_downloaded_and_read_as_the_official_files(site, tmp_path, monkeypatch):
    folder, address = site
    lines = ["00000.ppm;1;1;4;4;38", "00000.ppm;9;2;18;9;33", "00000.ppm;0;0;5;5;13"]  # 13 is of no kind
    lines += ["00001.ppm;1;1;4;4;38", "00001.ppm;9;2;18;9;11"]
    with zipfile.ZipFile(archive := folder / "FullIJCNN2013.zip", "w") as files:
        files.writestr("FullIJCNN2013/gt.txt", "\r\n".join(lines))
        for number in range(3):
            with files.open(f"FullIJCNN2013/{number:05}.ppm", "w") as file:
                Image.new("RGB", (1360, 800), (number, 0, 0)).save(file, "PPM")
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(gtsdb, "ADDRESS", address)
    monkeypatch.setitem(gtsdb.SIZES, archive.name, archive.stat().st_size)
    task = make_task("road-signs", scenes=2)
    assert not (tmp_path / "data").exists()
    images, labels, boxes = task.load("train")
    assert [task.spec.text(label) for label in labels] == ["mandatory", "none"]
    assert images.shape == (2, 3, 800, 1360) and images[1][0].unique().tolist() == [2]
    assert boxes.tolist() == [[[9, 2, 10, 8], [1, 1, 4, 4], [0] * 4, [0] * 4], [[0] * 4] * 4]
    with pytest.raises(UsageError, match=r"00600\.ppm cannot be read"):
        task.load("test")
