from trainfix.patches._lightning import PYTORCH_LIGHTNING, short_last_window
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = short_last_window.declare(PYTORCH_LIGHTNING, NEWEST)
