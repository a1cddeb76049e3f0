"""Where each program runs, and which of its results fail the check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tools.grid.suite import Remark, Suite
from tools.stacks.environment import Environment
from trainfix.repros.kit.judge import Effect, faults
from trainfix.repros.kit.outcome import Outcome, Run

# The ends of a recipe's cases. The first shows that its reference is right.
CONTROL, ACCUMULATED, CLIPPED = "one batch", "accumulated", "accumulated and clipped"
VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "LLAMAFACTORY_VERBOSITY": "ERROR",
    "LOG_LEVEL": "ERROR",  # of ms-swift
    "USE_HF": "1",  # else ms-swift asks ModelScope, which the offline switch does not cover
}


@dataclass(frozen=True)
class Program(Suite):
    """A grid of one pinned environment."""

    where: str = ""

    def environment(self, release: str) -> Environment:
        return Environment.parse(self.where)

    def remarks(self, release: str, runs: Sequence[Run], is_whole: bool = False) -> list[Remark]:
        """A program's own bug may stay, but the reference must be met where nothing accumulates."""
        return [
            remark._replace(fails=remark.outcome.case.endswith(CONTROL))
            if remark.kind == str(Effect.STILL_WRONG)
            else remark
            for remark in super().remarks(release, runs, is_whole)
        ]

    def _hides_its_bug(self, outcome: Outcome, unpatched: Run) -> bool:
        """Clipping hides a factor, whose correction still changes the last bits."""
        unclipped = outcome.case.replace(CLIPPED, ACCUMULATED)
        return any(fault.case == unclipped for fault in faults(unpatched))


def _program(module: str, *where: str) -> Program:
    cases = f"tools.downstream.inside.{module}"
    return Program(module, cases, "0", variables=VARIABLES, where="+".join(where))


_SCIKIT_LEARN = ("scikit-learn==1.7.2", "scipy==1.16.3", "joblib==1.5.2", "threadpoolctl==3.6.0")
PROGRAMS = {
    "sentence-transformers-4": _program(
        "embeddings", "trl-0", "sentence-transformers==4.1.0", "pillow==11.3.0", *_SCIKIT_LEARN
    ),
    "sentence-transformers-6": _program(
        "embeddings", "trl-1", "sentence-transformers==6.3.0", *_SCIKIT_LEARN
    ),
    "llamafactory-0.9.1": _program("llama_factory", "llamafactory-0.9.1"),
    "llamafactory-0.9.2": _program(
        "llama_factory",
        *("llamafactory-0.9.1", "llamafactory==0.9.2"),
        *("transformers==4.49.0", "tokenizers==0.21.0", "accelerate==1.2.1"),
    ),
    "llamafactory-0.9.5": _program("llama_factory", "llamafactory-0.9.5"),
    "ms-swift-3": _program("ms_swift", "ms-swift-3"),
    "ms-swift-4": _program("ms_swift", "ms-swift-4"),
    "trl-0.13": _program("trl_trainers", "trl-0", "trl==0.13.0", *_SCIKIT_LEARN),
    "trl-0.17": _program("trl_trainers", "trl-0", "trl==0.17.0", *_SCIKIT_LEARN),
    "trl-1.21": _program("trl_trainers", "trl-1", "trl==1.21.0"),
}
