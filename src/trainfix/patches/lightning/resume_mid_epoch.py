from trainfix.patches._lightning import LIGHTNING, resume_mid_epoch
from trainfix.patches.lightning._library import NEWEST

patch = resume_mid_epoch.declare(LIGHTNING, NEWEST)
