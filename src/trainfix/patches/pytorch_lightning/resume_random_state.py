from trainfix.patches._lightning import PYTORCH_LIGHTNING, resume_random_state
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = resume_random_state.declare(PYTORCH_LIGHTNING, NEWEST)
