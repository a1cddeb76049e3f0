"""Report a reseeding of DataLoader workers only if they draw: once, from their parent."""

from __future__ import annotations

import os
from typing import Any, Callable, Iterator

from trainfix.core.declaration import Original, Patch

FETCH = "torch.utils.data._utils.fetch"
RECEIVE = "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter._process_data"
BATCHES_WATCHED = 8  # reading a generator's state is not free


class WorkerDraws:
    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self._told: Any = [0]  # the id of the process whose worker last drew
        self._has_drawn: Callable[[], bool] = bool
        self._batches_left = 0
        patch.setup(FETCH)(self._share_with_forks)
        patch.wrap(f"{FETCH}:_MapDatasetFetcher.fetch")(self._fetch)
        patch.wrap(f"{FETCH}:_IterableDatasetFetcher.fetch")(self._fetch)
        patch.wrap(RECEIVE)(self._receive)

    def watch(self, has_drawn: Callable[[], bool]) -> None:
        """Call this in a worker."""
        self._has_drawn, self._batches_left = has_drawn, BATCHES_WATCHED

    def _share_with_forks(self, module: object) -> Iterator[None]:
        import mmap

        self._told = memoryview(mmap.mmap(-1, 8)).cast("q")
        yield

    def _fetch(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        batch = original(*args, **kwargs)
        if self._batches_left:
            self._batches_left -= 1
            if self._has_drawn():
                self._told[0], self._batches_left = os.getppid(), 0
        return batch

    def _receive(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        if self._told[0] == os.getpid():
            self._patch.trigger()
        return original(*args, **kwargs)
