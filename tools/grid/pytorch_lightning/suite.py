from tools.grid.lightning.suite import suite_of

SUITE = suite_of("pytorch_lightning", "pytorch_lightning")
