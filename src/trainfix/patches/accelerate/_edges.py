"""How to tell the two sides of each release that a patch here turns on. See `core/edges.py`."""

from trainfix.core.edges import Edge
from trainfix.patches.accelerate._no_sync import NO_SYNC

SET_EPOCH = "accelerate.data_loader:DataLoaderShard.set_epoch"

EDGES = {
    "no_sync_loss_scale": [Edge("accelerate", "1.9", NO_SYNC, text="zero_stage < 2")],
    "resume_epoch": [Edge("accelerate", "1.7", SET_EPOCH, text=r"batch_sampler\.batch_sampler")],
}
