"""Run in a stack: examine the named patches, and write a line of JSON for each to a pipe.

python -m tools.sweep.worker DESCRIPTOR ID...
"""

import json
import os
import sys
from functools import partial
from unittest import mock

from tools.sweep import findings, forking
from trainfix.core import locate
from trainfix.core.gate import Placement
from trainfix.core.hooks import AroundImport
from trainfix.core.index import Index
from trainfix.core.settings import FORCE, variable
from trainfix.repros.kit import runner
from trainfix.repros.kit.launchers import TorchRanks

INDEX = Index()
PATCHES = {patch_id: INDEX.load(patch_id) for patch_id in INDEX.ids}


def placement_of(patch):
    return patch.affects.place(locate.versions(patch.affects.packages))


def acts_on_import(patch):
    return any(isinstance(hook, AroundImport) for hook in patch.hooks)


def in_fresh_process(module, patches, healthy, only=None):
    outcomes = runner.run(module, sorted(patches), cases=only, exactly=True)
    return [one for one in outcomes if healthy or not one.healthy]


def way_to_run(patch, due):
    module = INDEX.reproducer(patch.id)
    # Forks are patched after the import, too late for a patch that the import itself needs.
    if not any(map(acts_on_import, due.values())):
        reproducer = forking.load(module)
        if reproducer is not None and isinstance(reproducer.launcher, TorchRanks):
            return partial(forking.run, module, reproducer)
    return partial(in_fresh_process, module)


def forcing(unplaced, run, patches, **options):
    """The variable also selects its patch, so it is set only for the runs that should have it."""
    forced = dict.fromkeys(map(variable, set(patches).intersection(unplaced)), FORCE)
    with mock.patch.dict(os.environ, forced):
        return run(patches, **options)


def main(descriptor, *ids):
    placements = {patch.id: placement_of(patch) for patch in PATCHES.values()}
    due = {one: PATCHES[one] for one in PATCHES if placements[one] is not Placement.OUTSIDE}
    unplaced = [one for one in due if placements[one] is Placement.UNSURE]
    with open(int(descriptor), "w", buffering=1) as pipe:
        # Before anything is imported here, so that these import the library themselves.
        for patch_id in sorted(ids, key=lambda one: not acts_on_import(PATCHES[one])):
            patch = PATCHES[patch_id]
            versions = locate.versions(patch.affects.packages)
            run = partial(forcing, unplaced, way_to_run(patch, due))
            finding = findings.examine(patch, placements[patch_id], due, run)
            if finding.verdict == findings.STILL_OPEN and not _recognises_the_bug(patch):
                finding = finding._replace(detail="unverified until its gate is widened")
            print(json.dumps([patch_id, versions, finding]), file=pipe)
    os._exit(0)  # a framework's exit handlers are slow, and some hang


def _recognises_the_bug(patch):
    return patch.probe is not None or (patch.fingerprint and patch.fingerprint.matches())


if __name__ == "__main__":
    main(*sys.argv[1:])
