"""Where each program runs, and which of its results fail the check."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tools.grid.suite import CLAIM, Suite
from tools.stacks.environment import Environment
from trainfix.repros.kit.outcome import RIGHT, SILENT, Outcome, Run
from trainfix.repros.kit.supervisor import OUTPUT_BYTES

# The ends of a job's cases. The first shows that the job's reference is right.
CONTROL, ACCUMULATED, CLIPPED = "one batch", "accumulated", "accumulated and clipped"
NOT_CURED = "not cured"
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

    def findings(self, release: str, runs: Sequence[Run]) -> Iterator[tuple[str, Outcome]]:
        """A finding in capitals fails the check."""
        unpatched = {outcome.case: outcome for outcome in runs[0]}
        for patched in runs[1]:
            unclipped = unpatched.get(patched.case.replace(CLIPPED, ACCUMULATED))
            kind = _finding(unpatched.get(patched.case), patched, unclipped)
            if kind == NOT_CURED and patched.case.endswith(CONTROL):
                yield "UNEXPLAINED", patched
            elif kind:
                yield kind, patched


def _finding(before: Outcome | None, after: Outcome, unclipped: Outcome | None) -> str:
    verdict = before.verdict if before else None
    # Where the output was cut short, the claim may have been in the lost part.
    is_cut = len(after.output.encode()) >= OUTPUT_BYTES
    claims = CLAIM in after.output or (is_cut and bool(after.triggered))
    if after.verdict == RIGHT:
        # Clipping hides a factor, whose correction still changes the last bits.
        if before is None or verdict != RIGHT or (unclipped and unclipped.verdict != RIGHT):
            return ""
        if after.results != before.results:
            return "HARMED"
        return "FALSELY CLAIMED" if claims else ""
    if verdict == RIGHT:
        return "HARMED"
    if after.verdict != SILENT:
        return "DOES NOT RUN"
    if verdict != SILENT:
        return "CRASH HIDDEN"
    return "FALSELY CLAIMED" if claims else NOT_CURED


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
