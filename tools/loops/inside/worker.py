"""Imports a framework once, patched or not, and answers requests: one line of JSON each way."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
from typing import Any, Sequence

from tools.loops.inside import judge, ranks
from tools.loops.inside.crew import Crew
from tools.loops.jobs import DEEPSPEED
from tools.loops.loop import Loop
from tools.loops.verdicts import REFUSAL
from trainfix.repros.kit.outcome import CRASH, HANG, RIGHT
from trainfix.repros.kit.supervisor import leave

PATIENCE = 40  # glances: the guard of the ranks takes two seconds to find one that is stuck
LOOPS_A_CREW = 100
LOST_A_PEER = re.compile("Connection (reset|closed) by peer|Broken pipe")


class Worker:
    def __init__(self, patches: Sequence[str]) -> None:
        self._patches = patches
        self._crews: dict[int, Crew] = {}  # by their number of ranks
        self._judge: Crew | None = None

    def run(self, loop: str, fresh: bool, applies_late: bool, off: str) -> dict[str, Any]:
        """A run that finished is reported as right: `judge` has the last word."""
        job = Loop.parse(loop).job
        reusable = job.framework == DEEPSPEED and not fresh and not applies_late
        start = functools.partial(ranks.serve, patches=self._patches, joins=job.deepspeed)
        waiting = self._crews.pop(job.ranks, None) if reusable else None
        crew = waiting or Crew(job.ranks, start, PATIENCE)
        request = {"loop": loop, "applies_late": applies_late, "off": off}
        answers = crew.ask(request, gives_up=lambda answer: "verdict" in answer)
        result = _joint_result(answers, job.ranks, crew)
        if reusable and result["verdict"] == RIGHT and crew.served < LOOPS_A_CREW:
            self._crews[job.ranks] = crew
        else:
            crew.end()
        return result

    def judge(self, loop: str, readings: Any) -> Any:
        """In a fork, because autograd cannot be forked once it has run."""
        self._judge = self._judge or Crew(1, lambda rank: lambda asked: judge.differences(*asked))
        answers = self._judge.ask((loop, readings), gives_up=lambda answer: False)
        if not answers:
            raise RuntimeError(f"plain PyTorch cannot run {loop}:\n{self._judge.output()}")
        return answers[0]

    def end(self) -> None:
        for crew in filter(None, [*self._crews.values(), self._judge]):
            crew.end()


def _joint_result(answers: list[dict[str, Any]], size: int, crew: Crew) -> dict[str, Any]:
    triggers = [item for answer in answers for item in answer["triggers"].items()]
    result: dict[str, Any] = {
        "triggered": sorted({patch for patch, _ in triggers}),
        "corrected": sorted({patch for patch, claims in triggers if claims}),
        "sent_fp16": any(answer["sent_fp16"] for answer in answers),
    }
    failures = [answer for answer in answers if "verdict" in answer]
    first = min(failures, key=lambda answer: answer["at"], default=None)
    if first and not LOST_A_PEER.search(first["detail"]):
        return {**result, **{key: first[key] for key in ("verdict", "detail", "trace")}}
    if first or crew.has_lost_a_rank:
        last_words = crew.output().partition(ranks.LAST_WORDS)[2].partition("\n")[0]
        if last_words:
            return {**result, "verdict": REFUSAL, "detail": last_words}
        return {**result, "verdict": CRASH, "detail": "a rank died", "trace": crew.output()}
    if len(answers) < size:
        return {**result, "verdict": HANG, "detail": f"{size - len(answers)} of {size} ranks wait"}
    readings = {name: reading for answer in answers for name, reading in answer["readings"].items()}
    return {**result, "verdict": RIGHT, "readings": readings}


def main(framework: str, side: str, *patches: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the frameworks print
    if side == "patched":
        ranks.apply(patches)
    ranks.prepare(framework)
    worker = Worker(patches)
    try:
        print(json.dumps(sys.modules["deepspeed"].__version__), file=replies)
        for line in sys.stdin:
            verb, arguments = json.loads(line)
            print(json.dumps(getattr(worker, verb)(**arguments)), file=replies)
    finally:
        worker.end()
    leave()


if __name__ == "__main__":
    main(*sys.argv[1:])
