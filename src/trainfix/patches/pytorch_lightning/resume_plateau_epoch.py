from trainfix.patches._lightning import PYTORCH_LIGHTNING, resume_plateau_epoch
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = resume_plateau_epoch.declare(PYTORCH_LIGHTNING, NEWEST)
