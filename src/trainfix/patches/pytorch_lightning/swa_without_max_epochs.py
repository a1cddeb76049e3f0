from trainfix.patches._lightning import PYTORCH_LIGHTNING, swa_without_max_epochs

patch = swa_without_max_epochs.declare(PYTORCH_LIGHTNING)
