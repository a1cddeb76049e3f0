from trainfix.repros._lightning import resume_scheduler_step

repro = resume_scheduler_step.declare("pytorch_lightning")
