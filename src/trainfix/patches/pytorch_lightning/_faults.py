from trainfix.patches._lightning import PYTORCH_LIGHTNING, faults
from trainfix.patches.pytorch_lightning._library import NEWEST

FAULTS = faults.declare(PYTORCH_LIGHTNING, NEWEST)
