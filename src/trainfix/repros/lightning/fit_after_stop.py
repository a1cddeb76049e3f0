from trainfix.repros._lightning import fit_after_stop

repro = fit_after_stop.declare("lightning.pytorch")
