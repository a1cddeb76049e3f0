"""Examine the named patches, and tell the supervisor of each: python -m ...worker FOLDER ID...

The frameworks are imported once, unpatched, and each run is a fork that applies its patches.
"""

from __future__ import annotations

import importlib
import os
import sys
from functools import partial
from pathlib import Path
from typing import AbstractSet, Hashable

from tools.evidence.inside import examine
from trainfix.core import locate
from trainfix.core.declaration import Patch
from trainfix.core.edges import Edge
from trainfix.core.gate import Placement
from trainfix.core.hooks import AroundImport
from trainfix.core.index import Index, declared_in
from trainfix.core.settings import FORCE, variable
from trainfix.repros.kit import runner
from trainfix.repros.kit.launchers import TorchRanks
from trainfix.repros.kit.outcome import Outcome, Run
from trainfix.repros.kit.reproducer import Case, Reproducer
from trainfix.repros.kit.supervisor import Supervisor, leave, tell

INDEX = Index(plugins=False)
PATCHES = {patch_id: INDEX.load(patch_id) for patch_id in INDEX.ids}
PLACES = {
    patch.id: patch.affects.place(locate.versions(patch.affects.packages))
    for patch in PATCHES.values()
}
DUE = {patch_id for patch_id in PATCHES if PLACES[patch_id] is not Placement.OUTSIDE}
_outcomes: dict[Hashable, Outcome] = {}  # a case that several reproducers share runs once


def acts_on_import(patch_id: str) -> bool:
    return any(isinstance(hook, AroundImport) for hook in PATCHES[patch_id].hooks)


def run(
    module: str, patches: AbstractSet[str], cases: list[str] | None = None, fork: bool = False
) -> Run:
    unplaced = (variable(patch) for patch in patches if PLACES[patch] is Placement.UNSURE)
    env = {**os.environ, **dict.fromkeys(unplaced, FORCE)}
    python = None if fork else sys.executable
    return runner.run(module, sorted(patches), exactly=True, cases=cases, python=python, env=env)


def in_fresh_process(module: str, patches: AbstractSet[str], healthy: bool) -> Run:
    return [outcome for outcome in run(module, patches) if healthy or not outcome.healthy]


def in_forks(module: str, reproducer: Reproducer, patches: AbstractSet[str], healthy: bool) -> Run:
    cases = [case for case in reproducer.cases.values() if healthy or not case.healthy]
    keys = {case.name: (_identity(case), frozenset(patches)) for case in cases}
    missing = [name for name in keys if keys[name] not in _outcomes]
    outcomes = run(module, patches, missing, fork=True) if missing else []
    if [outcome.case for outcome in outcomes] != missing:  # the driver itself failed
        return outcomes
    _outcomes.update({keys[outcome.case]: outcome for outcome in outcomes})
    return [
        _outcomes[keys[case.name]]._replace(case=case.name, healthy=case.healthy) for case in cases
    ]


def _identity(case: Case) -> Hashable:
    body = case.body
    spelled = (body.func, repr((body.args, body.keywords))) if isinstance(body, partial) else body
    return case.ranks, case.gpus, spelled


def way_to_run(module: str) -> examine.Reproduce:
    if not any(map(acts_on_import, DUE)):  # a fork is patched too late for that
        try:
            reproducer = declared_in(module, "repro")
            reproducer.prepare()
        except Exception:
            return partial(in_fresh_process, module)
        if isinstance(reproducer.launcher, TorchRanks):
            return partial(in_forks, module, reproducer)
    return partial(in_fresh_process, module)


def is_recognised(patch: Patch) -> bool:
    """Whether the patch's fingerprint or probe finds the bug here."""
    if patch.fingerprint and patch.fingerprint.matches():
        return True
    if patch.probe is None:
        return False

    def probe() -> None:
        importlib.import_module(patch.library)
        tell(child.folder, found=bool(patch.probe and patch.probe()))

    with Supervisor() as child:  # it may change what later forks would inherit
        child.fork(probe)
        return any(event["found"] for event in child.events(runner.START_UP_SECONDS))


def lacks_the_code(patch: Patch) -> bool:
    """None of the faulty functions exists, or the change that an `Edge` names has not come yet."""
    if patch.fingerprint and patch.fingerprint.digest() is None:
        return True
    return all(
        any(
            isinstance(span.since, Edge) and span.since.is_in_source(span.package) is False
            for span in ranges
        )
        for ranges in patch.affects.alternatives
    )


def main(folder: str, *ids: str) -> None:
    defaults = {patch_id for patch_id in DUE if PATCHES[patch_id].default}
    for patch in map(PATCHES.__getitem__, ids):
        reproduce = way_to_run(INDEX.reproducer(patch.id))
        if patch.id in DUE:
            needed = set(
                INDEX.walk(patch.id, lambda patch_id: DUE & {*PATCHES[patch_id].needs}, set())
            )
            runs = examine.where_it_applies(patch, needed, defaults, reproduce)
        else:
            runs = examine.outside_its_gate(patch, defaults, reproduce, lacks_the_code(patch))
        tell(
            Path(folder),
            id=patch.id,
            runs=runs,
            versions=locate.versions(patch.affects.packages),
            digest=patch.fingerprint and patch.fingerprint.digest(),
            recognised=is_recognised(patch),
        )
    leave()


if __name__ == "__main__":
    main(*sys.argv[1:])
