from trainfix.repros._lightning import fabric_sampler_epoch

repro = fabric_sampler_epoch.declare("pytorch_lightning")
