from trainfix.setups import occasional

SETUPS = {
    "histogram-low-precision": occasional("histograms of bf16, fp16 or fp8"),
}
