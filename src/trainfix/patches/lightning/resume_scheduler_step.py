from trainfix.patches._lightning import LIGHTNING, resume_scheduler_step
from trainfix.patches.lightning._library import NEWEST

patch = resume_scheduler_step.declare(LIGHTNING, NEWEST)
