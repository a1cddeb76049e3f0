"""What accelerate gets wrong, and no patch corrects."""

from trainfix.core.faults import SILENT, Fault, releases

FAULTS = [
    Fault(
        "accelerate-shuffle-by-epoch",
        SILENT,
        releases("accelerate", since="0.24", fixed="0.25"),
        "On several ranks, a shuffled DataLoader is seeded with the epoch alone, so every seed "
        "gives one order",
        "Give the DataLoader a `generator`, seeded alike on every rank.",
    ),
]
