from trainfix.repros._lightning import async_checkpoint

repro = async_checkpoint.declare("lightning.pytorch")
