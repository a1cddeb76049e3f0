from trainfix.patches._lightning import PYTORCH_LIGHTNING, fabric_wrapped_sampler_reset
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = fabric_wrapped_sampler_reset.declare(PYTORCH_LIGHTNING, NEWEST)
