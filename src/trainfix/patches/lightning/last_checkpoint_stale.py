from trainfix.patches._lightning import LIGHTNING, last_checkpoint_stale
from trainfix.patches.lightning._library import NEWEST

patch = last_checkpoint_stale.declare(LIGHTNING, NEWEST)
