"""Load subclasses that transform their samples. Indexing them directly is the reference."""

from __future__ import annotations

from typing import Any

from torch.utils import data

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer()
NUMBERS, CHOSEN = list(range(6)), [1, 3, 5]


def loaded(dataset: Any) -> list[Any]:
    batches = data.DataLoader(dataset, batch_size=2, collate_fn=list)
    got = [sample for batch in batches for sample in batch]
    want = [dataset[index] for index in range(len(dataset))]
    require(got == want, f"the loader gives {got}, and indexing gives {want}")
    return got


def subclass(base: type, **methods: Any) -> Any:
    return type("Transformed", (base,), methods)


@repro.case("a Subset, alone and inside another", when=releases("torch", fixed="2.11"))
def subset(rank: Rank) -> None:
    scaled = subclass(data.Subset, __getitem__=lambda self, at: 10 * self.indices[at])
    loaded(scaled(NUMBERS, CHOSEN))
    loaded(data.Subset(scaled(NUMBERS, CHOSEN), [2, 0]))


@repro.case(
    "an override that calls `__getitems__`", when=releases("torch", since="2.1", fixed="2.11")
)
def built_on_batches(rank: Rank) -> None:
    class Scaled(data.Subset):
        def __getitem__(self, at: int) -> Any:
            return 10 * self.__getitems__([at])[0]

    got = loaded(Scaled(NUMBERS, CHOSEN))
    require(got == [10, 30, 50], f"the samples are {got}")


@repro.case("a StackDataset", when=releases("torch", since="2.1"))
def stack(rank: Rank) -> None:
    summed = subclass(data.StackDataset, __getitem__=lambda self, at: self.datasets[0][at] + 7)
    loaded(summed(NUMBERS, NUMBERS))


@repro.case("a wrapper that passes on unknown attributes")
def wrapper(rank: Rank) -> None:
    inner = data.Subset(NUMBERS, CHOSEN)
    scaled = subclass(
        data.Dataset,
        __len__=lambda self: len(inner),
        __getitem__=lambda self, at: 10 * inner[at],
        __getattr__=lambda self, name: getattr(inner, name),
    )
    loaded(scaled())
    loaded(data.Subset(scaled(), [2, 0]))


@repro.case("a wrapper of finished batches", healthy=True, when=releases("torch", since="2.1"))
def finished_batches(rank: Rank) -> list[Any]:
    summing = subclass(list, __getitems__=lambda self, ats: sum(ats))
    inner = data.Subset(summing(NUMBERS), CHOSEN)
    passing = subclass(
        data.Dataset,
        __len__=lambda self: len(inner),
        __getitem__=lambda self, at: inner[at],
        __getattr__=lambda self, name: getattr(inner, name),
    )
    got = list(data.DataLoader(passing(), batch_size=2, collate_fn=lambda batch: batch))
    require(got == [4, 5], f"the batches are {got}")
    return got


@repro.case("a plain Subset, and one that overrides both methods", healthy=True)
def healthy(rank: Rank) -> list[Any]:
    both = subclass(
        data.Subset,
        __getitem__=lambda self, at: 10 * data.Subset.__getitem__(self, at),
        __getitems__=lambda self, ats: [10 * row for row in data.Subset.__getitems__(self, ats)],
    )
    return loaded(data.Subset(NUMBERS, CHOSEN)) + loaded(both(NUMBERS, CHOSEN))


@repro.case("a StackDataset of batch readers", healthy=True, when=releases("torch", since="2.2"))
def batch_readers(rank: Rank) -> list[Any]:
    padding = subclass(list, __getitems__=lambda self, ats: [max(ats) for _ in ats])
    passing = subclass(
        data.StackDataset, __getitem__=lambda self, at: data.StackDataset.__getitem__(self, at)
    )
    got = list(data.DataLoader(passing(padding(NUMBERS)), batch_size=3, collate_fn=list))
    require(got == [[(2,)] * 3, [(5,)] * 3], f"the batches are {got}")
    return got
