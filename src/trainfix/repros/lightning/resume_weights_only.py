from trainfix.repros._lightning import resume_weights_only

repro = resume_weights_only.declare("lightning.pytorch")
