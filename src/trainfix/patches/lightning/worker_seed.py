from trainfix.patches._lightning import LIGHTNING, worker_seed

patch = worker_seed.declare(LIGHTNING)
