from trainfix.repros._lightning import fabric_wrapped_sampler_reset

repro = fabric_wrapped_sampler_reset.declare("pytorch_lightning")
