"""What stops code for an older torchmetrics, and no patch corrects."""

from trainfix.core.bug import CRASH, Fault, RaisedElsewhere, rare, releases
from trainfix.patches.torchmetrics._library import NEWEST

FUNCTIONS = ["accuracy", "auroc", "f1_score", "precision", "recall", "confusion_matrix"]
CLASSES = ["AUROC", "F1Score", "Precision", "Recall", "ConfusionMatrix", "JaccardIndex"]

FAULTS = [
    Fault(
        "torchmetrics-task-required",
        summary="A classification metric no longer works out its task from its inputs",
        symptoms=[CRASH],
        affects=releases("torchmetrics", since="0.11", open_through=NEWEST),
        meets=rare("a metric with no `task`"),
        errors=[
            RaisedElsewhere(f"{name}() missing 1 required positional argument: 'task'")
            for name in (*FUNCTIONS, *(f"{kind}.__new__" for kind in CLASSES))
        ],
        advice='Give `task="binary"`, or `task="multiclass"` with `num_classes`.',
    )
]
