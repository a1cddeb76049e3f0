"""Small programs that were written for other releases of huggingface_hub. None leaves the host."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, Iterator
from unittest import mock

import huggingface_hub
from huggingface_hub import constants, utils

from trainfix.patches.huggingface_hub.changed_interface import ERRORS, HUB, hub, patch
from trainfix.repros.changes import Examples
from trainfix.repros.kit.reproducer import Rank

examples = Examples(patch)
TOKEN = "hf_made_up"


class _File(BaseHTTPRequestHandler):
    """Every path holds the server's `text`, and then the token that the request came with."""

    def do_HEAD(self) -> bytes:
        text = vars(self.server)["text"]
        body = f"{text} {self.headers.get('authorization', '')}".strip().encode()
        self.send_response(200)
        self.send_header("ETag", f'"{text}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self) -> None:
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args: Any) -> None:
        pass


@contextlib.contextmanager
def serving(rank: Rank) -> Iterator[Any]:
    """With a fresh `cache`, and with the user's own token out of sight."""
    server: Any = HTTPServer(("127.0.0.1", 0), _File)
    server.text, server.url = "first", f"http://127.0.0.1:{server.server_port}"
    server.cache = tempfile.mkdtemp(dir=rank.scratch)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server, no_token(rank), mock.patch.object(constants, "HF_HUB_OFFLINE", False):
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def no_token(rank: Rank) -> Iterator[None]:
    path = str(rank.scratch / "token")
    with mock.patch.dict(os.environ, clear=True), mock.patch.object(
        constants, "HF_TOKEN_PATH", path
    ):
        yield


@examples.of(f"{HUB}.cached_download", gives=["first", "second", "second"])
def by_url(rank: Rank) -> Any:
    from huggingface_hub import cached_download

    with serving(rank) as server:
        url, cache = f"{server.url}/pipeline.py", server.cache
        paths = [cached_download(url, cache_dir=cache, use_auth_token=False)]
        first, server.text = Path(paths[0]).read_text(), "second"
        paths.append(cached_download(url, cache_dir=cache, use_auth_token=False))
        os.remove(paths[0])
    paths.append(cached_download(url, cache_dir=cache, use_auth_token=False))  # it is gone by now
    return [first, *(Path(path).read_text() for path in paths[1:])]


@examples.of(f"{HUB}.file_download.cached_download", gives=("config.json", f"first Bearer {TOKEN}"))
def under_a_name(rank: Rank) -> Any:
    from huggingface_hub.file_download import cached_download

    with serving(rank) as server:
        options = {"force_filename": "config.json", "library_name": "example", "token": TOKEN}
        path = Path(cached_download(f"{server.url}/a", cache_dir=server.cache, **options))
    return path.name, path.read_text()


@examples.of(f"{HUB}.file_download.url_to_filename", gives=hashlib.sha256(b"a").hexdigest())
def name_in_cache(rank: Rank) -> Any:
    from huggingface_hub.file_download import url_to_filename

    return url_to_filename("a")


@examples.of(
    *(f"{HUB}{module}.HfFolder" for module in ("", ".utils", ".hf_api")),
    gives=[None, TOKEN, None],
    where=hub(since="0.36"),  # older ones fix the token's path at import
)
def token_file(rank: Rank) -> Any:
    from huggingface_hub import HfFolder, hf_api

    with no_token(rank):
        found = [HfFolder.get_token()]
        utils.HfFolder.save_token(TOKEN)
        found.append(hf_api.HfFolder().get_token())
        HfFolder.delete_token()
        return [*found, HfFolder.get_token()]


@examples.of(f"{HUB}.get_token", gives=TOKEN)
def token_function(rank: Rank) -> Any:
    from huggingface_hub import get_token

    with mock.patch.dict(os.environ, HF_TOKEN=TOKEN, HUGGING_FACE_HUB_TOKEN=TOKEN):
        return get_token()


@examples.of(f"{HUB}.is_offline_mode")
def offline(rank: Rank) -> Any:
    from huggingface_hub import is_offline_mode

    with mock.patch.object(constants, "HF_HUB_OFFLINE", True):
        return is_offline_mode()


@examples.of(f"{HUB}.Repository", gives="Repository")
def unused_repository(rank: Rank) -> Any:
    from huggingface_hub import Repository

    return Repository.__name__


@examples.of(f"{HUB}.ModelFilter", f"{HUB}.DatasetFilter", gives="me", is_refused=True)
def filters(rank: Rank) -> Any:
    from huggingface_hub import DatasetFilter, ModelFilter

    return ModelFilter(author=DatasetFilter(author="me").author).author


def downloaded(rank: Rank, **options: Any) -> str:
    with serving(rank) as server:
        place = {"endpoint": server.url, "cache_dir": server.cache}
        return Path(huggingface_hub.hf_hub_download("a/b", "c", **place, **options)).read_text()


@examples.of("hf_hub_download(use_auth_token=)", gives=f"first Bearer {TOKEN}")
def old_token(rank: Rank) -> Any:
    return downloaded(rank, use_auth_token=TOKEN)


@examples.of("hf_hub_download(use_auth_token=)", gives=["me/a"] * 2)
def old_token_of_methods(rank: Rank) -> Any:
    callers = (huggingface_hub, huggingface_hub.HfApi())
    options = {"organization": "me", "use_auth_token": TOKEN}
    return [caller.get_full_repo_name("a", **options) for caller in callers]


@examples.of("hf_hub_download(legacy_cache_layout=)", gives="first")
def todays_layout(rank: Rank) -> Any:
    return downloaded(rank, legacy_cache_layout=False, token=False)


@examples.of(*(f"{HUB}.constants.{name}" for name in ("HF_HOME", "HF_HUB_CACHE", "hf_cache_home")))
def folders(rank: Rank) -> Any:
    from huggingface_hub.constants import HF_HOME, HF_HUB_CACHE, hf_cache_home

    homes = {os.path.join(home, "hub") for home in (HF_HOME, hf_cache_home)}
    return (homes, HF_HUB_CACHE) == (
        {constants.default_cache_path},
        constants.HUGGINGFACE_HUB_CACHE,
    )


@examples.of(f"{HUB}.errors", *(f"{HUB}.errors.{name}" for name in ERRORS))
def gathered_errors(rank: Rank) -> Any:
    from huggingface_hub.errors import (
        BadRequestError,
        EntryNotFoundError,
        GatedRepoError,
        HfHubHTTPError,
        LocalEntryNotFoundError,
        RepositoryNotFoundError,
        RevisionNotFoundError,
    )

    found = {BadRequestError, EntryNotFoundError, GatedRepoError, HfHubHTTPError}
    found |= {LocalEntryNotFoundError, RepositoryNotFoundError, RevisionNotFoundError}
    return found == {getattr(utils, name) for name in ERRORS}


@examples.of(f"{HUB}.utils._errors")
def private_errors(rank: Rank) -> Any:
    from huggingface_hub.utils._errors import HfHubHTTPError, hf_raise_for_status

    return (HfHubHTTPError, hf_raise_for_status) == (
        utils.HfHubHTTPError,
        utils.hf_raise_for_status,
    )


@examples.of(f"{HUB}.utils._token", where=hub(since="0.20"))
def private_token(rank: Rank) -> Any:
    from huggingface_hub.utils._token import get_token

    return get_token is huggingface_hub.get_token


repro = examples.reproducer(lambda: importlib.import_module("huggingface_hub.hf_api"))
