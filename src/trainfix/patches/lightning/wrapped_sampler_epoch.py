from trainfix.patches._lightning import LIGHTNING, wrapped_sampler_epoch

patch = wrapped_sampler_epoch.declare(LIGHTNING)
