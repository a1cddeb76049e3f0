"""How to tell the two sides of each release that a patch here turns on. See `core/edges.py`."""

from trainfix.core.edges import Edge

FSDP2_HOMES = ("torch.distributed._composable.fsdp", "torch.distributed.fsdp._fully_shard")

EDGES = {
    "fsdp2_non_float": [
        Edge(
            "torch",
            "2.4",
            *(f"{home}._fsdp_param:FSDPParam.init_unsharded_param" for home in FSDP2_HOMES),
            text=r"Parameter\(\s*unsharded_param, requires_grad=",
        ),
        Edge("torch", "2.4", *(f"{home}._fsdp_collectives" for home in FSDP2_HOMES), text="uint8"),
        Edge("torch", "2.6", f"{FSDP2_HOMES[1]}._fsdp_param:FSDPParam"),
    ],
    "histogram_low_precision": [
        Edge("torch", "1.10", "torch._torch_docs", text=r"torch\.histogram,"),
        Edge(
            "torch",
            "1.11",
            "torch._torch_docs",
            "torch.functional",
            text=r"torch\.histogramdd,|def histogramdd",
        ),
        Edge("torch", "2.0.0"),  # torch.compile came while builds still said 1.14
        Edge("torch", "2.2.0", "torch._inductor.codecache:FxGraphHashDetails.__init__"),
    ],
    "scheduler_last_epoch": [Edge("torch", "2.0", "torch.optim.lr_scheduler:LRScheduler")],
    "tensorboard_low_precision": [
        Edge("torch", "2.3.0", "torch.utils.tensorboard._convert_np", text="bfloat16")
    ],
}
