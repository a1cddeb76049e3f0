from trainfix.patches._lightning import PYTORCH_LIGHTNING, async_checkpoint

patch = async_checkpoint.declare(PYTORCH_LIGHTNING)
