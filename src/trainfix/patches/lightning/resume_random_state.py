from trainfix.patches._lightning import LIGHTNING, resume_random_state
from trainfix.patches.lightning._library import NEWEST

patch = resume_random_state.declare(LIGHTNING, NEWEST)
