from trainfix.patches._lightning import LIGHTNING, faults
from trainfix.patches.lightning._library import NEWEST

FAULTS = faults.declare(LIGHTNING, NEWEST)
