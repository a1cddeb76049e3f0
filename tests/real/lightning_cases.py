"""Lightning's patches together: with two ranks, several loaders, and loaders that keep state."""

import pytorch_lightning as pl
import torch
from omegaconf import OmegaConf
from torch.optim.lr_scheduler import ExponentialLR
from torch.utils.data import DataLoader, DistributedSampler

from trainfix.repros.jobs.lightning import on_ranks
from trainfix.repros.kit.reproducer import require
from trainfix.repros.lightning import _fitting, short_last_window
from trainfix.repros.lightning._fitting import BATCH_SIZE, BATCHES, fit, recorder, shuffled

PACKAGE = "pytorch_lightning"
repro = _fitting.reproducer(PACKAGE)


def same_rest(rank, loader, stops, model=recorder, options=dict):
    unbroken = fit(PACKAGE, model(PACKAGE, rank.scratch)(), loader(), **options())
    for name, samples in stops.items():
        got = fit(PACKAGE, model(PACKAGE)(), loader(), rank.scratch / name, **options())
        require(got == unbroken[samples:], f"from {name}: {got}, for {unbroken[samples:]}")
    return unbroken


@repro.case("`max_steps`, and a checkpoint from every hook")
def by_steps(rank):
    stops = {"step-4": 8, "validation-4": 8, "epoch-1": 8, "step-5": 10, "validation-6": 12}
    options = {"max_steps": 3 * BATCHES, "val_check_interval": 2}
    same_rest(rank, lambda: shuffled(num_workers=1), stops, options=options.copy)


@repro.case("two ranks, with the sampler that Lightning adds", ranks=2)
def two_ranks(rank):
    def options():
        return {"max_epochs": 3, **on_ranks(PACKAGE, rank)}

    def every_rank_saves(package, folder=None):
        class Saver(recorder(package)):
            def save_as(self, name):
                if folder:
                    self.trainer.save_checkpoint(folder / name)

        return Saver

    same_rest(
        rank,
        lambda: DataLoader(range(16), BATCH_SIZE, shuffle=True, num_workers=1),
        {"epoch-1": 8, "step-6": 12},
        every_rank_saves,
        options,
    )


@repro.case("a long loader, and a short one that cycles")
def two_loaders(rank):
    def joined(package, folder=None):
        class Joined(recorder(package, folder)):
            def training_step(self, batch, batch_idx):
                return super().training_step(torch.cat(batch), batch_idx)

        return Joined

    same_rest(
        rank,
        lambda: [shuffled(num_workers=1), DataLoader(range(3))],
        {"epoch-1": 12, "step-6": 18},
        joined,
        {"max_epochs": 2}.copy,
    )


class Resumable:
    position = 0

    def __len__(self):
        return BATCHES

    def __iter__(self):
        for at in range(self.position % BATCHES, BATCHES):
            self.position = at + 1
            yield torch.tensor([at])

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


@repro.case("a loader that restores its own place", healthy=True)
def resumable(rank):
    return same_rest(rank, Resumable, {"step-6": 6}, options={"max_epochs": 2}.copy)


class Bookmarked(DistributedSampler):
    """Goes on once from a restored place, which a new epoch forgets."""

    start = 0

    def load_state_dict(self, state):
        self.epoch, self.start = state

    def set_epoch(self, epoch):
        self.epoch, self.start = epoch, 0

    def __iter__(self):
        start, self.start = self.start, 0
        return iter(list(super().__iter__())[start:])


@repro.case("a sampler that restores its own place", healthy=True)
def bookmarked(rank):
    fit(PACKAGE, recorder(PACKAGE, rank.scratch)(), shuffled(), max_epochs=2)
    sampler = Bookmarked(range(_fitting.SAMPLES), num_replicas=1, rank=0)
    sampler.load_state_dict((1, 2 * BATCH_SIZE))
    loader = DataLoader(range(_fitting.SAMPLES), BATCH_SIZE, sampler=sampler, num_workers=1)
    got = fit(PACKAGE, recorder(PACKAGE)(), loader, rank.scratch / "step-6", max_epochs=2)
    require(got == _fitting.order_of(1)[2 * BATCH_SIZE :], f"it trains on {got}")
    return got


@repro.case("a script that reads past the trained batches in a hook", healthy=True)
def reads_past(rank):
    def skipping(package, folder=None):
        class Skipping(recorder(package, folder)):
            def on_train_start(self):
                fetcher = self.trainer.fit_loop._data_fetcher
                for _ in range(self.global_step):
                    next(fetcher)
                    fetcher.fetched -= 1

        return Skipping

    options = {"max_epochs": 2, "val_check_interval": 1}
    return same_rest(rank, shuffled, {"validation-1": 2}, skipping, options.copy)


class Seeds(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return index + torch.utils.data.get_worker_info().seed % 2**32


@repro.case("a new loader for every epoch, and no resume", healthy=True)
def reloaded(rank):
    class Reloading(recorder(PACKAGE)):
        def train_dataloader(self):
            return DataLoader(Seeds(), BATCH_SIZE, sampler=shuffled().sampler, num_workers=1)

    torch.manual_seed(0)
    return fit(PACKAGE, Reloading(), None, max_epochs=3, reload_dataloaders_every_n_epochs=1)


@repro.case("a run that `max_steps` ended, and a higher limit")
def extended(rank):
    want = fit(PACKAGE, recorder(PACKAGE)(), shuffled(), max_steps=3 * BATCHES)
    for steps in (2, 8):
        model = recorder(PACKAGE, rank.scratch / str(steps))()
        fit(PACKAGE, model, shuffled(), max_steps=steps)
        model.save_as("end")
        for name in ("end", f"epoch-{steps // BATCHES}"):
            saved, loader = rank.scratch / str(steps) / name, shuffled(num_workers=1)
            got = fit(PACKAGE, recorder(PACKAGE)(), loader, saved, max_steps=3 * BATCHES)
            rest = want[steps * BATCH_SIZE :]
            require(got == rest, f"from {name}, after {steps} steps: {got}, for {rest}")


@repro.case("a scheduler for epochs and one for steps, from every kind of checkpoint")
def schedules(rank):
    def scheduled(folder=None):
        class Scheduled(recorder(PACKAGE, folder)):
            def configure_optimizers(self):
                optimizer = super().configure_optimizers()
                slow, fast = (ExponentialLR(optimizer, factor) for factor in (0.5, 0.9))
                return [optimizer], [slow, {"scheduler": fast, "interval": "step"}]

        return Scheduled()

    for limit in ({"max_epochs": 3}, {"max_steps": 3 * BATCHES}):
        folder, options = rank.scratch / str(*limit), {"val_check_interval": 2, **limit}
        unbroken = scheduled(folder)
        fit(PACKAGE, unbroken, shuffled(), **options)
        for name in ("step-4", "validation-4", "epoch-1", "step-5", "validation-6"):
            resumed = scheduled()
            fit(PACKAGE, resumed, shuffled(), folder / name, **options)
            require(resumed.weight.equal(unbroken.weight), f"from {name}, with {limit}")


@repro.case("OmegaConf's configs as hyperparameters")
def configs(rank):
    config = OmegaConf.create({"rate": 0.1, "net": {"sizes": [1, 2], "again": "${rate}"}})
    model = recorder(PACKAGE, rank.scratch)(config)
    fit(PACKAGE, model, shuffled(), max_epochs=1)
    loaded = type(model).load_from_checkpoint(rank.scratch / "epoch-1").hparams.settings
    require(loaded == config and loaded.net.again == 0.1, f"the config is {loaded}")


@repro.case("a short last window under a loss scale, which a hook may have scaled already")
def loss_scale(rank):
    for scales in ("nothing", "loss", "backward", "gradient"):
        device = torch.device(rank.device).type
        plugin = pl.plugins.MixedPrecision("16-mixed", device, torch.amp.GradScaler(device))
        short_last_window.moved(PACKAGE, rank, range(6), scales, plugins=plugin)


@repro.case("a short last window on two ranks, whose losses have other divisors", ranks=2)
def short_on_ranks(rank):
    class Counting(recorder(PACKAGE)):
        def training_step(self, batch, batch_idx):
            tokens = 1 if self.global_rank and batch_idx == 4 else 8
            return -self.weight.expand(tokens).sum() / tokens

    model, options = Counting(), on_ranks(PACKAGE, rank)
    fit(PACKAGE, model, DataLoader(range(10)), max_epochs=1, accumulate_grad_batches=4, **options)
    require(model.weight == 2, f"on rank {rank.number} the weight moved {model.weight.item()}")
    options = {**on_ranks(PACKAGE, rank), "strategy": "ddp_find_unused_parameters_true"}
    short_last_window.moved(
        PACKAGE, rank, range(6), "loss", use_distributed_sampler=False, **options
    )
