from trainfix.patches._lightning import PYTORCH_LIGHTNING, resume_sampler_epoch
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = resume_sampler_epoch.declare(PYTORCH_LIGHTNING, NEWEST)
