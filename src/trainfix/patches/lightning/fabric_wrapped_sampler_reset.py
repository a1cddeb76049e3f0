from trainfix.patches._lightning import LIGHTNING, fabric_wrapped_sampler_reset
from trainfix.patches.lightning._library import NEWEST

patch = fabric_wrapped_sampler_reset.declare(LIGHTNING, NEWEST)
