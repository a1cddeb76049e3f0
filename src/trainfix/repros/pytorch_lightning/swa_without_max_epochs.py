from trainfix.repros._lightning import swa_without_max_epochs

repro = swa_without_max_epochs.declare("pytorch_lightning")
