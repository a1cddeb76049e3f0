from trainfix.setups import occasional

SETUPS = {
    "low-precision": occasional("logging bf16 or fp8 tensors"),
}
