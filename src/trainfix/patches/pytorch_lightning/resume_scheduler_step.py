from trainfix.patches._lightning import PYTORCH_LIGHTNING, resume_scheduler_step
from trainfix.patches.pytorch_lightning._library import NEWEST

patch = resume_scheduler_step.declare(PYTORCH_LIGHTNING, NEWEST)
