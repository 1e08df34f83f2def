"""Checkpoints given as URLs."""

import hashlib
import re
import urllib.request
from email.message import Message
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from lidar_gate.errors import GateError

_TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 20
_DRIVE_PAGE = re.compile(r"https://drive\.google\.com/file/d/([\w-]+).*")
_DRIVE_FILE = r"https://drive.usercontent.google.com/download?id=\1&export=download&confirm=t"


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def download(url: str) -> Path:
    """The cached file. A URL such as …/latest.pth changes, so the server is asked if it has."""
    address = _DRIVE_PAGE.sub(_DRIVE_FILE, url)
    # A signed URL's query, or a password, must not reach a log.
    parts = urlsplit(url)
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    folder = user_cache_path("lidar-gate") / hashlib.sha256(url.encode()).hexdigest()[:16]
    path, stamp = (
        folder / "file" / (PurePosixPath(parts.path).name or "checkpoint"),
        folder / "stamp",
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (path.exists() and stamp.exists() and _is_current(address, stamp.read_text())):
                stamp.write_text(_fetch(address, shown, path))
    except (OSError, HTTPException, ValueError) as error:
        raise GateError(f"{shown}: cannot be downloaded ({error})") from None
    return path


def _stamp(headers: Message) -> str:
    return repr([headers.get(name) for name in ("ETag", "Last-Modified", "Content-Length")])


def _is_current(address: str, stamp: str) -> bool:
    """Where the server cannot be asked, the copy is used."""
    request = urllib.request.Request(address, method="HEAD")
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response:
            return _stamp(response.headers) == stamp
    except (OSError, HTTPException):
        return True


def _fetch(address: str, shown: str, path: Path) -> str:
    partial = path.parent.parent / "partial"
    with (
        urllib.request.urlopen(address, timeout=_TIMEOUT_S) as response,
        partial.open("wb") as file,
    ):
        if response.headers.get_content_type() == "text/html":
            raise GateError(f"{shown}: a web page, not a checkpoint; download the file yourself")
        size = response.length
        with tqdm(total=size, desc=path.name, unit="B", unit_scale=True) as progress:
            while chunk := response.read(_CHUNK_BYTES):
                progress.update(file.write(chunk))
        if size is not None and file.tell() != size:
            raise GateError(f"{shown}: the download ended after {file.tell():,} of {size:,} bytes")
    partial.replace(path)
    return _stamp(response.headers)
