from trainfix.patches._lightning import LIGHTNING, lr_finder_rate

patch = lr_finder_rate.declare(LIGHTNING)
