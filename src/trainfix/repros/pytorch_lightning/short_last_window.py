from trainfix.repros._lightning import short_last_window

repro = short_last_window.declare("pytorch_lightning")
