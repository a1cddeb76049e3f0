from trainfix.repros._lightning import last_checkpoint_stale

repro = last_checkpoint_stale.declare("pytorch_lightning")
