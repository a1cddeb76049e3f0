from __future__ import annotations

import inspect
import sys
import threading
from functools import partial
from typing import Any, Callable

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._worker_draws import WorkerDraws

WORKER = "torch.utils.data._utils.worker"
LOOP = f"{WORKER}:_worker_loop"

patch = Patch(
    "torch-numpy-worker-seed",
    summary="NumPy gives the same random numbers in every DataLoader worker and every epoch",
    symptoms=[SILENT],
    cause="A forked worker inherits NumPy's global state, and torch seeds only its own generator "
    "and Python's.",
    fix="Seeds NumPy from the worker's seed and the inherited state, unless `worker_init_fn` has "
    "touched it. A lone worker keeps a state that no other has had.",
    affects=releases("torch", since="1.3.1", fixed="1.9", untested_since="0"),
    meets=common("NumPy's random numbers in workers"),
    default_since="0.4.0",
    unpatched="DataLoader workers drew the same NumPy numbers as each other, or as in the epoch "
    "before, so random augmentations repeated.",
    limits="Spawned workers are left alone, and so are generators that a dataset holds itself. To "
    "repeat the draws on purpose, seed NumPy in `worker_init_fn`, or give torch the same seed too. "
    "As from torch 1.9, workers that split one NumPy shuffle between them must seed it alike.",
    fingerprint=Fingerprint(LOOP, digests=["5ae47ac4fc92", "c729fc019947"]),
)

_draws = WorkerDraws(patch)
_forking = threading.local()  # a fork keeps the values of the thread that made it
_handed_out: set[int] = set()


@patch.wrap("torch.utils.data.dataloader:_MultiProcessingDataLoaderIter.__init__")
def note_a_shared_state(original: Original, self: Any, loader: Any) -> None:
    if "numpy.random" not in sys.modules:
        original(self, loader)
        return
    stream = _stream()
    _forking.shared = loader.num_workers > 1 or stream in _handed_out
    _handed_out.add(stream)
    try:
        original(self, loader)
    finally:
        _forking.shared = False


@patch.wrap(LOOP)
def seed_numpy(original: Original, *args: Any, **kwargs: Any) -> Any:
    if not getattr(_forking, "shared", False):
        return original(*args, **kwargs)
    call = inspect.signature(sys.modules[WORKER]._worker_loop).bind(*args, **kwargs)
    given = call.arguments
    given["init_fn"] = partial(_start_worker, given["init_fn"], given["seed"])
    return original(*call.args, **call.kwargs)


def _start_worker(users: Callable[[int], object] | None, seed: int, worker_id: int) -> None:
    from numpy import random

    real_seed, inherited = random.seed, _position()
    seeded: list[bool] = []

    def noting_seed(*args: Any, **kwargs: Any) -> None:
        seeded[:] = [True]  # the state does not show a seed that equals the parent's
        real_seed(*args, **kwargs)

    vars(random)["seed"] = noting_seed  # in this worker only
    if users is not None:
        users(worker_id)
    if seeded or _position() != inherited:
        return
    # With the inherited state, ranks that differ only in NumPy's seed stay different.
    real_seed([*divmod(seed % 2**64, 2**32), _stream()])
    start = _position()
    _draws.watch(lambda: not seeded and _position() != start)


def _stream() -> int:
    """Stays the same over a few draws, after which two workers would still overlap."""
    import zlib

    return zlib.crc32(sys.modules["numpy.random"].get_state()[1].tobytes())


def _position() -> tuple[Any, ...]:
    return (_stream(), *sys.modules["numpy.random"].get_state()[2:])
