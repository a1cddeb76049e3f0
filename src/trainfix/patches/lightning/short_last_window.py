from trainfix.patches._lightning import LIGHTNING, short_last_window
from trainfix.patches.lightning._library import NEWEST

patch = short_last_window.declare(LIGHTNING, NEWEST)
