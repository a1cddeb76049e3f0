from trainfix.patches._lightning import PYTORCH_LIGHTNING, lr_finder_rate

patch = lr_finder_rate.declare(PYTORCH_LIGHTNING)
