from trainfix.repros._lightning import resume_plateau_epoch

repro = resume_plateau_epoch.declare("pytorch_lightning")
