from trainfix.patches._lightning import LIGHTNING, resume_plateau_epoch
from trainfix.patches.lightning._library import NEWEST

patch = resume_plateau_epoch.declare(LIGHTNING, NEWEST)
