from trainfix.patches._lightning import setups
from trainfix.setups import occasional

SETUPS = {
    **setups.SETUPS,
    "validation-erases-grads": occasional("accumulation, val_check_interval"),
}
