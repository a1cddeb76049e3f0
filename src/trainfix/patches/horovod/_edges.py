"""How to tell the two sides of each release that a patch here turns on. See `core/edges.py`."""

from trainfix.core.edges import Edge

BROADCAST = "horovod.torch.functions:broadcast_optimizer_state"

EDGES = {
    "optimizer_broadcast": [
        Edge("horovod", "0.20.0", BROADCAST),
        Edge("horovod", "0.21.2", BROADCAST, text=r"broadcast_object\(scalars"),
        Edge("horovod", "0.22.0", BROADCAST, text=r"broadcast_object\(scalars, root_rank"),
    ]
}
