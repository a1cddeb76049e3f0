"""Before 4.38 Trainer shuffles with torch's sampler. Resume, and compare with the unbroken run."""

from functools import partial

import torch

from trainfix.repros.jobs.trainer import prepare
from trainfix.repros.kit.reproducer import Reproducer, require
from trainfix.repros.transformers._order import SHUFFLED, rows_seen

ROWS = [{"row": float(row)} for row in range(8)]  # four steps an epoch
repro = Reproducer(prepare)


def resume_from(rank, steps, **options):
    """In three epochs. Each resume reads a checkpoint that the one before has written."""
    job = SHUFFLED._replace(ranks=rank.world_size, batch=2 // rank.world_size)
    seen = partial(rows_seen, rank, ROWS, job=job, num_train_epochs=3, save_steps=1, **options)
    unbroken = seen()
    for step in steps:
        got, want = seen(step), unbroken[step * job.batch :]
        require(got == want, f"after step {step} the rows are {got}, not {want}")


def own_sampler(*_):
    return torch.utils.data.RandomSampler(ROWS, generator=torch.Generator().manual_seed(1))


repro.case("inside each epoch, and between them")(partial(resume_from, steps=(1, 4, 6, 7, 9)))
repro.case("with data workers")(partial(resume_from, steps=[6], dataloader_num_workers=1))
repro.case("a sampler with a generator of its own")(
    partial(resume_from, steps=(4, 6, 8), methods={"_get_train_sampler": own_sampler})
)
repro.case("two ranks", ranks=2)(partial(resume_from, steps=(4, 6)))
