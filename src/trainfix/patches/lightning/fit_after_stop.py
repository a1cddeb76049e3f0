from trainfix.patches._lightning import LIGHTNING, fit_after_stop

patch = fit_after_stop.declare(LIGHTNING)
