"""Run what the records lack, save each result as it comes, and report every inexact gate."""

from __future__ import annotations

import collections
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Iterable, Sequence

from tools.evidence import plan
from tools.evidence.code import digest_of
from tools.evidence.examining import Examined, examine
from tools.evidence.records import Record
from tools.stacks.cache import BuildError
from tools.stacks.environment import Environment
from trainfix.repros.kit.proof import CURED

Places = Callable[[Record], Iterable[Environment]]


def by_environment(records: Iterable[Record], places: Places) -> dict[Environment, list[Record]]:
    wanted = collections.defaultdict(list)
    for record in records:
        for where in dict.fromkeys(places(record)):
            wanted[where].append(record)
    return wanted


class Sweep:
    def __init__(self, records: Sequence[Record], jobs: int) -> None:
        self._records, self._jobs = records, jobs
        self._saving, self._interrupted = threading.Lock(), threading.Event()
        self._stopped: dict[Environment, str] = {}
        self._unlisted_digests: dict[str, set[str]] = collections.defaultdict(set)

    def run(self, places: Places, again: bool) -> bool:
        """Return whether all is well."""
        self._run_round(
            lambda record: [w for w in places(record) if again or not record.is_settled(w)]
        )
        while self._run_round(plan.midpoints):
            pass
        return self._report()

    def _run_round(self, places: Places) -> bool:
        wanted = by_environment(self._records, places)
        due = [where for where in wanted if where not in self._stopped]
        pool = ThreadPoolExecutor(self._jobs)
        try:
            for done, where in enumerate(pool.map(self._visit, due, map(wanted.get, due)), 1):
                print(f"[{done}/{len(due)}] {where}", file=sys.stderr, flush=True)
        except BaseException:
            self._interrupted.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return bool(due)

    def _visit(self, where: Environment, records: Sequence[Record]) -> Environment:
        try:
            for examined in examine(where, records):
                with self._saving:
                    self._keep(where, examined)
                if self._interrupted.is_set():
                    break
        except BuildError as error:
            self._stopped[where] = str(error)
        return where

    def _keep(self, where: Environment, examined: Examined) -> None:
        record = examined.record
        if digest_of(record.patch.id) != record.code:
            raise BuildError(f"the code of {record.patch.id} changed while it ran")
        record.conclusions[where] = examined.conclusion
        record.save()
        unrecognised = examined.conclusion.verdict == CURED and not examined.recognised
        if unrecognised and examined.digest and where in plan.at_edges(record):
            self._unlisted_digests[record.patch.id].add(examined.digest)

    def _report(self) -> bool:
        counts: collections.Counter[str] = collections.Counter()
        is_well = not self._stopped
        for record in self._records:
            counts.update(conclusion.verdict for conclusion in record.conclusions.values())
            problems = [where for where in record.conclusions if not record.is_settled(where)]
            for where in problems:
                verdict, detail, *_ = record.conclusions[where]
                print(f"{record.patch.id} on {where}: {verdict}" + (detail and f" ({detail})"))
            if problems:
                print(f"{record.patch.id}: the bug is {plan.edges_seen(record) or 'not seen'}")
            is_whole = set(plan.at_edges(record)) <= set(record.conclusions)
            gaps = list(record.gaps()) if is_whole and not problems else []
            for gap in gaps:
                print(f"{record.patch.id}: {gap}")
            is_well &= not problems and not gaps
        for patch_id, digests in sorted(self._unlisted_digests.items()):
            print(f"{patch_id}: its fingerprint lacks the affected digests {sorted(digests)}")
        for where, why in self._stopped.items():
            print(f"could not run {where}: {why}")
        print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
        return is_well
