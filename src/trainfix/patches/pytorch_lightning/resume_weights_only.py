from trainfix.patches._lightning import PYTORCH_LIGHTNING, resume_weights_only
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = resume_weights_only.declare(PYTORCH_LIGHTNING, NEWEST)
