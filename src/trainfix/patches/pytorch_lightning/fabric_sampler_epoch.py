from trainfix.patches._lightning import PYTORCH_LIGHTNING, fabric_sampler_epoch
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = fabric_sampler_epoch.declare(PYTORCH_LIGHTNING, NEWEST)
