from trainfix.patches._lightning import PYTORCH_LIGHTNING, fit_after_stop

patch = fit_after_stop.declare(PYTORCH_LIGHTNING)
