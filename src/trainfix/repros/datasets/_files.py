"""Datasets on the local disk. Nothing asks the Hub."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import datasets

from trainfix.repros.kit.reproducer import Rank


def folder_of(rank: Rank, *names: str) -> Path:
    """Each file has one row, which holds the file's name."""
    folder = Path(tempfile.mkdtemp(dir=rank.scratch), "data")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"name": name}))
    return folder


def load(rank: Rank, path: object, **options: Any) -> dict[str, list[str]]:
    """By split, the names of its files."""
    with mock.patch.object(datasets.config, "HF_DATASETS_OFFLINE", True), mock.patch.object(
        datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False
    ):
        splits = datasets.load_dataset(str(path), cache_dir=str(rank.scratch / "cache"), **options)
    return {str(split): sorted(rows["name"]) for split, rows in splits.items()}


def load_one(rank: Rank, **options: Any) -> dict[str, list[str]]:
    return load(rank, "json", data_files=str(folder_of(rank, "a.json") / "a.json"), **options)
