from trainfix.patches._lightning import LIGHTNING, swa_without_max_epochs

patch = swa_without_max_epochs.declare(LIGHTNING)
