"""What stands for the things that a release of huggingface_hub lacks."""

from __future__ import annotations

import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import constants, file_download, utils


def is_offline_mode() -> bool:
    return bool(constants.HF_HUB_OFFLINE)


class HfFolder:
    """The file that holds the user's token."""

    @classmethod
    def get_token(cls) -> Any:
        return utils.get_token()

    @classmethod
    def save_token(cls, token: str) -> None:
        path = Path(constants.HF_TOKEN_PATH)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_text(token)

    @classmethod
    def delete_token(cls) -> None:
        if os.path.exists(constants.HF_TOKEN_PATH):
            os.remove(constants.HF_TOKEN_PATH)


def url_to_filename(url: str, etag: str | None = None) -> str:
    parts = [hashlib.sha256(text.encode()).hexdigest() for text in (url, etag) if text]
    return ".".join([*parts, "h5"] if url.endswith(".h5") else parts)


def cached_download(
    url: str,
    *,
    cache_dir: Any = None,
    force_filename: str | None = None,
    force_download: bool = False,
    local_files_only: bool = False,
    token: Any = None,
    use_auth_token: Any = None,
    etag_timeout: float = 10,
    proxies: Any = None,
    resume_download: object = None,
    legacy_cache_layout: object = None,
    **agent: Any,
) -> str:
    """Download a URL, unless the cache has that version of it. Offline, the newest copy serves."""
    if proxies:
        raise ValueError("trainfix: for cached_download, set HTTPS_PROXY in place of `proxies`.")
    token = use_auth_token if token is None else token
    if token is None and not url.startswith(f"{constants.ENDPOINT}/"):
        token = False  # the saved token goes to the Hub alone
    headers = utils.build_hf_headers(token=token, **agent)
    folder = Path(cache_dir or constants.HF_HUB_CACHE)
    copies = [folder / force_filename] if force_filename else _copies_of(url, folder)
    copies = [path for path in copies if path.exists() and not force_download]
    if copies and (force_filename or local_files_only):
        return str(copies[-1])
    if local_files_only:
        raise utils.LocalEntryNotFoundError(f"{url} is not in the cache.")
    try:
        etag = file_download.get_hf_file_metadata(url, token=token, timeout=etag_timeout).etag
    except Exception as error:  # each HTTP client has its own errors for a server out of reach
        if not copies or isinstance(error, utils.HfHubHTTPError):
            raise
        return str(copies[-1])
    path = folder / (force_filename or url_to_filename(url, etag))
    if path not in copies or not etag:
        _download(url, path, headers)
    return str(path)


def _copies_of(url: str, folder: Path) -> list[Path]:
    found = folder.glob(f"{url_to_filename(url).partition('.')[0]}*")
    whole = (path for path in found if path.suffix not in (".json", ".lock", ".incomplete"))
    return sorted(whole, key=os.path.getmtime)


def _download(url: str, path: Path, headers: dict[str, str]) -> None:
    """Another rank sees the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file_download.http_get(url, file, headers=headers)
        draft.replace(path)
