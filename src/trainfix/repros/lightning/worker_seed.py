from trainfix.repros._lightning import worker_seed

repro = worker_seed.declare("lightning.pytorch")
