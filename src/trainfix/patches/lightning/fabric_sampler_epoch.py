from trainfix.patches._lightning import LIGHTNING, fabric_sampler_epoch
from trainfix.patches.lightning._library import NEWEST

patch = fabric_sampler_epoch.declare(LIGHTNING, NEWEST)
