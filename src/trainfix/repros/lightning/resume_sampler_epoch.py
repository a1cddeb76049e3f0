from trainfix.repros._lightning import resume_sampler_epoch

repro = resume_sampler_epoch.declare("lightning.pytorch")
