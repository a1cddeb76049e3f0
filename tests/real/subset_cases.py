"""torch-subset-getitem over a Hugging Face dataset, whose transform is given whole batches."""

import datasets
from torch.utils import data

from trainfix.repros.kit.reproducer import Reproducer, require

repro = Reproducer()
CHOSEN = [5, 0, 3, 3]


def padded_rows():
    """The dataset, and the size of each batch that its transform has seen."""
    sizes = []

    def pad(batch):
        sizes.append(len(batch["ids"]))
        longest = max(map(len, batch["ids"]))
        return {"ids": [ids + [0] * (longest - len(ids)) for ids in batch["ids"]]}

    rows = datasets.Dataset.from_dict({"ids": [[at + 1] * (at + 1) for at in range(6)]})
    return rows.with_transform(pad), sizes


def loaded(dataset):
    return list(data.DataLoader(dataset, batch_size=2, collate_fn=list))


class ThroughSuper(data.Subset):
    def __getitem__(self, at):
        return super().__getitem__(at)


class Direct(data.Subset):
    def __getitem__(self, at):
        return self.dataset[self.indices[at]]


class AsBatch(data.Subset):
    def __getitem__(self, at):
        return self.__getitems__([at])[0]


class Wrapper:
    def __init__(self, rows, indices):
        self.subset = data.Subset(rows, indices)

    def __len__(self):
        return len(self.subset)

    def __getitem__(self, at):
        return self.subset[at]

    def __getattr__(self, name):
        return getattr(self.subset, name)


@repro.case("an override that changes no sample", healthy=True)
def unchanged(rank):
    import numpy

    want = loaded(data.Subset(padded_rows()[0], CHOSEN))
    for kind in (ThroughSuper, Direct, AsBatch, Wrapper):
        for indices in (CHOSEN, numpy.array(CHOSEN)):
            rows, sizes = padded_rows()
            got = loaded(data.Subset(kind(rows, indices), range(4)))
            require(got == want, f"{kind.__name__} gives {got}")
            require(sizes == [2, 2], f"{kind.__name__} read batches of {sizes}")
    return want


@repro.case("a transform that packs a batch into one row", healthy=True)
def packed(rank):
    calls = []

    def pack(batch):
        calls.append(batch)
        return {"ids": [[token for ids in batch["ids"] for token in ids]]}

    rows = padded_rows()[0].with_transform(pack)
    got = loaded(ThroughSuper(rows, [0, 1]))
    require(got == [[{"ids": [1, 2, 2]}]], f"the batches are {got}")
    require(len(calls) == 1, f"the transform ran {len(calls)} times for one batch")
    return got


@repro.case("a random transform, also in workers", healthy=True)
def random_draws(rank):
    import torch

    def jitter(batch):
        return {"ids": torch.rand(len(batch["ids"])).tolist()}

    rows, found = padded_rows()[0].with_transform(jitter), []
    for dataset in (data.Subset(rows, CHOSEN), ThroughSuper(Direct(rows, CHOSEN), range(4))):
        for workers in (0, 1):
            torch.manual_seed(0)
            found.append(list(data.DataLoader(dataset, 2, collate_fn=list, num_workers=workers)))
    require(found[:2] == found[2:], "an override that changes nothing changed the draws")
    return found


@repro.case("an override is given the rows of the padded batch")
def changed(rank):
    class Lengths(data.Subset):
        def __getitem__(self, at):
            return len(super().__getitem__(at)["ids"])

    class Stacked(data.StackDataset):
        def __getitem__(self, at):
            return len(super().__getitem__(at)[0]["ids"])

    rows = padded_rows()[0]
    got = loaded(Lengths(rows, CHOSEN)), loaded(Stacked(rows))
    require(got == ([[6, 6], [4, 4]], [[2, 2], [4, 4], [6, 6]]), f"the lengths are {got}")
    require(rows[0] == {"ids": [1]}, "a padded row outlived its batch")


@repro.case("an override that numbers its samples in its own way")
def renumbered(rank):
    class Twice(data.Subset):
        def __len__(self):
            return 2 * len(self.indices)

        def __getitem__(self, at):
            return super().__getitem__(at // 2)["ids"][0]

    got = loaded(Twice(padded_rows()[0], [5, 0]))
    require(got == [[6, 6], [1, 1]], f"the samples are {got}")
