from trainfix.patches._lightning import LIGHTNING, resume_sampler_epoch
from trainfix.patches.lightning._library import NEWEST

patch = resume_sampler_epoch.declare(LIGHTNING, NEWEST)
