from trainfix.repros._lightning import wrapped_sampler_epoch

repro = wrapped_sampler_epoch.declare("pytorch_lightning")
