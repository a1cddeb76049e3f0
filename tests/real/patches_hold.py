"""Run in a stack: print whether each way of calling two patched functions reaches their fixes."""

import json
import multiprocessing

import trainfix

trainfix.apply()

import torch  # noqa: E402
from deepspeed.runtime.zero.stage_1_and_2 import DeepSpeedZeroOptimizer  # noqa: E402

WRAPPED = "deepspeed-zero-size-param"


def count(values):
    """One fix sits in torch's dispatcher. The other is a wrapper, which answers for no values."""
    return values.histc(1) + DeepSpeedZeroOptimizer._has_inf_or_nan(values[:0])


def outcome(function=count):
    counted = function(torch.ones(1001, dtype=torch.bfloat16)).item()
    return [counted, trainfix.status()[WRAPPED].triggered]


if __name__ == "__main__":
    outcomes = {}
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            outcomes[method] = pool.apply(outcome)
    assert not trainfix.status()[WRAPPED].triggered
    outcomes["compile"] = outcome(torch.compile(count, backend="aot_eager", fullgraph=True))
    print(json.dumps(outcomes))
