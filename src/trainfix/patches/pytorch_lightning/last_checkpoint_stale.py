from trainfix.patches._lightning import PYTORCH_LIGHTNING, last_checkpoint_stale
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = last_checkpoint_stale.declare(PYTORCH_LIGHTNING, NEWEST)
