"""Checked downloads, and the unpacking of archives."""

import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pooch

from .usage.console import notice
from .usage.errors import UsageError, writing


def download(address: str, checks: Mapping[str, str | int], folder: Path) -> list[Path]:
    """The files in `folder`, fetched from `address` unless they are there and pass their check: an md5, or
    the number of bytes where the publisher gives no more."""
    pooch.get_logger().setLevel("ERROR")
    for name, check in checks.items():
        md5, size = (f"md5:{check}", None) if isinstance(check, str) else (None, check)
        if not (folder / name).exists():
            notice(f"Downloading {address}{name}{f' ({size / 1e6:,.0f} MB)' if size else ''}...")
        elif size and (folder / name).stat().st_size != size:
            raise UsageError(f"{folder / name} should have {size:,} bytes: delete it and try again")
        try:
            with writing(folder / name):
                pooch.retrieve(address + name, md5, name, folder, downloader=partial(_fetch, size))  # type: ignore
        except UsageError:
            raise
        except (OSError, ValueError) as error:
            wrong = f"its {'size' if size else 'checksum'} is wrong"
            cause = type(error).__name__ if isinstance(error, OSError) else wrong
            raise UsageError(
                f"could not download {name} ({cause}).\n"
                f"Put {', '.join(checks)} from {address} in {folder}, and try again."
            ) from None
    return [folder / name for name in checks]


def unpack(archive: Path, into: Path) -> None:
    """Extracts a zip or tar archive, and checks its own sums. No member can land outside `into`."""
    notice(f"Unpacking {archive.name}...")
    try:
        if archive.suffix == ".zip":
            with writing(into), zipfile.ZipFile(archive) as files:
                files.extractall(into)
        else:
            with writing(into), tarfile.open(archive) as files:
                files.extractall(into, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UsageError(f"{archive} cannot be unpacked ({error}): delete it and try again") from None


def _fetch(size: int | None, url: str, file: str, _: object) -> None:
    """Into a temporary file, which pooch keeps only if this returns."""
    pooch.HTTPDownloader(chunk_size=2**20)(url, file, None)
    if size and Path(file).stat().st_size != size:
        raise ValueError(url)
