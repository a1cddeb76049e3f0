from trainfix.patches._lightning import PYTORCH_LIGHTNING, worker_seed

patch = worker_seed.declare(PYTORCH_LIGHTNING)
