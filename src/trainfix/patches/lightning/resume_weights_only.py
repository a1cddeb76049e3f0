from trainfix.patches._lightning import LIGHTNING, resume_weights_only
from trainfix.patches.lightning._library import NEWEST

patch = resume_weights_only.declare(LIGHTNING, NEWEST)
