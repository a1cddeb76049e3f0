from trainfix.patches._lightning import PYTORCH_LIGHTNING, wrapped_sampler_epoch

patch = wrapped_sampler_epoch.declare(PYTORCH_LIGHTNING)
