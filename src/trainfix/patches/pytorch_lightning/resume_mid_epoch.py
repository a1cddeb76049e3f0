from trainfix.patches._lightning import PYTORCH_LIGHTNING, resume_mid_epoch
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = resume_mid_epoch.declare(PYTORCH_LIGHTNING, NEWEST)
