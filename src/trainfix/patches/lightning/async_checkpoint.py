from trainfix.patches._lightning import LIGHTNING, async_checkpoint

patch = async_checkpoint.declare(LIGHTNING)
