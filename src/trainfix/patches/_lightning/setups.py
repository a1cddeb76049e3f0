from trainfix.setups import common, occasional, rare

SETUPS = {
    "async-checkpoint": rare("AsyncCheckpointIO"),
    "async-checkpoint-second-fit": rare("AsyncCheckpointIO, a second fit"),
    "fabric-sampler-epoch": occasional("a resume under Fabric"),
    "fabric-wrapped-sampler-reset": rare("Fabric, your own sampler"),
    "fit-after-stop": occasional("a second fit after early stopping"),
    "last-checkpoint-stale": occasional("save_last with a monitor"),
    "lr-finder-rate": rare("the LearningRateFinder callback"),
    "resume-mid-epoch": common("a resume in mid-epoch"),
    "resume-plateau-epoch": occasional("a resume with ReduceLROnPlateau"),
    "resume-random-state": common("a resume with dropout or shuffling"),
    "resume-sampler-epoch": common("a resume with shuffled data"),
    "resume-scheduler-step": common("a resume with a scheduler"),
    "resume-skips-validation": occasional("a resume at a validation's step"),
    "resume-weights-only": common("a resume with a config saved"),
    "short-last-window": common("accumulation, a short last window"),
    "static-graph-manual": rare("static_graph, manual optimization"),
    "static-graph-manual-no-sync": rare("static_graph, manual optimization"),
    "swa-without-max-epochs": rare("weight averaging, max_epochs=-1"),
    "worker-seed": occasional("seed_everything(workers=True)"),
    "wrapped-sampler-epoch": occasional("your own sampler, several devices"),
}
