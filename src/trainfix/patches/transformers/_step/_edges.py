"""How to tell the two sides of each release that the owner turns on. See `core/edges.py`."""

from trainfix.core.edges import Edge

_TRAINER = "transformers.trainer:Trainer"

EDGES = {
    "owner": [
        Edge(
            "transformers",
            "4.49",
            f"{_TRAINER}.compute_loss",
            text=r"model_accepts_loss_kwargs or self\.compute_loss_func",
        ),
    ],
    "windows": [
        Edge("transformers", "4.47", _TRAINER, text=r"do_sync_step = \(step \+ 1\)"),
        Edge("transformers", "5.27.1", f"{_TRAINER}._run_epoch", text=r"do_sync_step = True"),
    ],
}
