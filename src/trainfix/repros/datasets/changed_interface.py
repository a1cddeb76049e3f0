"""Small programs that were written for other releases of datasets."""

from __future__ import annotations

from typing import Any

import datasets

from trainfix.patches.datasets.changed_interface import patch
from trainfix.repros.changes import Examples
from trainfix.repros.datasets._files import load_one
from trainfix.repros.kit.reproducer import Rank

examples = Examples(patch)


@examples.of("datasets.load_metric", gives="load_metric", is_refused=True)
def metric(rank: Rank) -> Any:
    from datasets import load_metric

    return load_metric.__name__


@examples.of("datasets.set_caching_enabled", gives=[False, True])
def caching(rank: Rank) -> Any:
    found = []
    for is_on in (False, True):
        datasets.set_caching_enabled(is_on)
        found.append(datasets.is_caching_enabled())
    return found


def declare(name: str, value: object, is_refused: bool = False) -> None:
    @examples.of(f"load_dataset({name}=)", gives={"train": ["a.json"]}, is_refused=is_refused)
    def with_option(rank: Rank) -> Any:
        return load_one(rank, **{name: value})


declare("use_auth_token", False)
declare("token", False)
declare("ignore_verifications", True)
declare("trust_remote_code", True)
declare("trust_remote_code", False, is_refused=True)

repro = examples.reproducer(lambda: None)
