from trainfix.repros._lightning import lr_finder_rate

repro = lr_finder_rate.declare("lightning.pytorch")
