from __future__ import annotations

from functools import partial

from trainfix.core.declaration import releases
from trainfix.patches._changes import ANY, Keyword, Name, table_of
from trainfix.patches._dropped import importable
from trainfix.patches.torchmetrics._library import NEWEST
from trainfix.patches.torchmetrics._task import AccuracyWithoutTask

TOP, FUNCTIONAL = "torchmetrics", "torchmetrics.functional"
torchmetrics = partial(releases, TOP)
STAND_INS = "trainfix.patches.torchmetrics._stand_ins"
RENAMED_IN_0_8 = {
    f"{TOP}:F1": f"{TOP}:F1Score",
    f"{TOP}:FBeta": f"{TOP}:FBetaScore",
    f"{TOP}:MatthewsCorrcoef": f"{TOP}:MatthewsCorrCoef",
    f"{TOP}:PearsonCorrcoef": f"{TOP}:PearsonCorrCoef",
    f"{TOP}:SpearmanCorrcoef": f"{TOP}:SpearmanCorrCoef",
    f"{TOP}:PSNR": f"{TOP}.image:PeakSignalNoiseRatio",
    f"{TOP}:WER": f"{TOP}.text:WordErrorRate",
    f"{FUNCTIONAL}:f1": f"{FUNCTIONAL}:f1_score",
    f"{FUNCTIONAL}:fbeta": f"{FUNCTIONAL}:fbeta_score",
    f"{FUNCTIONAL}:psnr": f"{FUNCTIONAL}.image:peak_signal_noise_ratio",
}
# Lightning before 1.5 imports each of these. What follows them has other arguments or results.
GONE = {
    f"{FUNCTIONAL}:embedding_similarity": ("0.7", "pairwise_cosine_similarity"),
    f"{TOP}:IoU": ("0.8", "JaccardIndex"),
    f"{FUNCTIONAL}:iou": ("0.8", "jaccard_index"),
    f"{TOP}:SSIM": ("0.8", "StructuralSimilarityIndexMeasure"),
    f"{FUNCTIONAL}:ssim": ("0.8", "structural_similarity_index_measure"),
    f"{TOP}:AUC": ("0.11", "torch.trapz"),
    f"{FUNCTIONAL}:auc": ("0.11", "torch.trapz"),
    f"{FUNCTIONAL}:precision_recall": ("0.11", "precision` and `recall"),
}

patch = table_of(
    TOP,
    torchmetrics(since="0.6", open_through=NEWEST),
    [
        *(Name(old, when=torchmetrics(since="0.8"), to=new) for old, new in RENAMED_IN_0_8.items()),
        *(
            importable(old, when=torchmetrics(since=release), advice=f"Use `{new}`.")
            for old, (release, new) in GONE.items()
        ),
        Name(f"{FUNCTIONAL}:r2score", when=torchmetrics(since="0.6"), to=f"{FUNCTIONAL}:r2_score"),
        Name(
            f"{TOP}:AverageMeter",
            when=torchmetrics(since="0.6"),
            to=f"{STAND_INS}:AverageMeter",
            advice="Use `MeanMetric`, which by default leaves NaN out.",
        ),
        Name(
            f"{TOP}.utilities.data:get_num_classes",
            when=torchmetrics(since="0.8"),
            to=f"{STAND_INS}:get_num_classes",
            advice="Give the number of classes yourself.",
        ),
        *(
            Name(
                f"{TOP}.utilities.imports:_{name}",
                when=torchmetrics(since="1.0"),
                to=f"lightning_utilities.core.imports:{name}",
            )
            for name in ("compare_version", "module_available")
        ),
        # From 0.9, the releases that took it ignored it.
        Keyword(
            "compute_on_step",
            of=f"{TOP}.metric:Metric.__init__",
            when=torchmetrics(since="1.0"),
            harmless=ANY,
            refused=lambda call, value: True,
            raises=ValueError,
            errors=["Unexpected keyword arguments: `compute_on_step`"],
        ),
        AccuracyWithoutTask(torchmetrics(since="0.11")),
    ],
    default_since="0.7.0",
    limits="Without `task`, only `Accuracy` over all samples is served: other metrics and averages "
    "need it. `IoU`, `SSIM`, `AUC` and their functions can be imported, and stop with advice if "
    "they are used.",
)
