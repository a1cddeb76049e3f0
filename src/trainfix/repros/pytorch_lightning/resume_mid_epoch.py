from trainfix.repros._lightning import resume_mid_epoch

repro = resume_mid_epoch.declare("pytorch_lightning")
