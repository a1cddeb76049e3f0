from __future__ import annotations

import sys
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._worker_draws import WorkerDraws
from trainfix.patches.lightning._package import Package, for_each_package

PYTHONS_SEEDS = (1, 2)  # `random` reads all of their bits


@for_each_package
def declare(package: Package) -> Patch:
    home = f"{package.fabric}.utilities.seed"
    patch = Patch(
        package.patch_id("worker-seed"),
        summary="With `seed_everything(workers=True)`, random augmentations repeat in every epoch",
        symptoms=[SILENT],
        cause="The epoch's seed goes into the top half of each worker's, and torch's generator "
        "reads only the bottom half. In 2.4.0 so does NumPy's.",
        fix="Folds the top half into the bottom one. Python's `random` keeps its numbers, and so "
        "does NumPy from 2.5.",
        affects=releases(package.library, since="2.4", fixed="2.6.1"),
        meets=occasional("seed_everything(workers=True)"),
        default_since="0.4.0",
        unpatched="each DataLoader worker drew the same torch numbers in every epoch and for every "
        "seed, so random augmentations repeated.",
        limits="A worker's `torch.initial_seed()` changes too, as a generator that is seeded from "
        "it would repeat; that alone is not logged. Persistent workers repeat only between runs, "
        "and are corrected too. Spawned workers are corrected, with no log, if trainfix is on in "
        "them. A script that imports `lightning_fabric` alone is not patched.",
        fingerprint=Fingerprint(
            f"{home}:_generate_seed_sequence", digests=["51e959e5f721", "a4b1fc708370"]
        ),
    )
    draws = WorkerDraws(patch)

    @patch.wrap(f"{home}:_generate_seed_sequence")
    def use_every_bit(original: Original, *args: Any, **kwargs: Any) -> list[int]:
        seeds = enumerate(original(*args, **kwargs))
        return [seed if at in PYTHONS_SEEDS else seed ^ (seed >> 32) for at, seed in seeds]

    @patch.wrap(f"{home}:pl_worker_init_function")
    def watch_for_draws(original: Original, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        version = sys.modules[package.library].__version__
        with_numpy = "numpy" in sys.modules and version.startswith("2.4.")
        start = _positions(with_numpy)
        draws.watch(lambda: _positions(with_numpy) != start)

    return patch


def _positions(with_numpy: bool) -> list[Any]:
    positions = [sys.modules["torch"].get_rng_state().tolist()]
    if with_numpy:
        _, words, *place = sys.modules["numpy"].random.get_state()
        positions += [words.tobytes(), *place]
    return positions
