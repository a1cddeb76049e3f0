"""How to tell the two sides of each release that a patch here turns on. See `core/edges.py`."""

from trainfix.core.edges import Edge

WATCHERS = ("wandb.wandb_torch", "wandb.integration.torch.wandb_torch")

EDGES = {
    "histogram_low_precision": [
        Edge(
            "wandb",
            "0.15.10",
            *(f"{module}:TorchHistory.log_tensor_stats" for module in WATCHERS),
            text=r"torch\.FloatTensor, torch\.DoubleTensor",
        ),
        Edge("torch", "1.12.0"),  # it decides only whether the cure is logged
    ]
}
