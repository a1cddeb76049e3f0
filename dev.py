#!/usr/bin/env python3
"""The project's commands. Each first installs whatever it needs. They take Python 3.11 or later.

python dev.py demo              real bugs, red and then green, on the default stack
python dev.py test [ARGS]       pytest: what needs no old stack; --old-stacks runs the rest
python dev.py lint              ruff and mypy
python dev.py stacks [NAME...]  build the named stacks, or all that CI uses
python dev.py sweep [RELEASE]   check every gate on real releases, or look at a new release
python dev.py loops [RELEASE]   generated training loops: unpatched, patched and in plain PyTorch
python dev.py upstream RELEASE CHECKOUT
                                DeepSpeed's own tests, without trainfix and with it
python dev.py catalogue         write docs/patches.md from the declarations and the sweep
python dev.py fingerprint ID    print the digests that a patch's Fingerprint should list
python dev.py on STACK[+PIN...][+STANDIN] ARGS
                                run a stack's Python: on torch-1.11+deepspeed==0.6.0+cuda x.py
"""

import json
import os
import subprocess
import sys

if sys.version_info < (3, 11):
    sys.exit("dev.py needs Python 3.11 or later; trainfix itself runs on 3.7")

from tests.proofs import all_proofs, evidence, proofs_of
from tools.stacks import build
from tools.stacks.cache import BuildError
from tools.stacks.environment import ROOT, Environment

TOOLS = Environment("tools")
SHOWN = [
    "torch-histogram-low-precision",
    "torch-tensorboard-low-precision",
    "deepspeed-tensor-backward-scaling",
    "deepspeed-empty-param-group",
]


def call(environment, *arguments, cwd=ROOT):
    return subprocess.call([environment.python, *arguments], env=environment.variables(), cwd=cwd)


def demo():
    return call(Environment(), "-m", "trainfix", "verify", *SHOWN)


def test(*arguments):
    return call(TOOLS, "-m", "pytest", "--numprocesses=2", "--dist=worksteal", *arguments)


def lint():
    checks = (["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"])
    return max(call(TOOLS, "-m", *check) for check in checks)


def stacks(*names):
    for name in names:
        build.stack(name)
    if not names:
        for environment in dict.fromkeys(proof.environment for proof in all_proofs() if proof.ci):
            environment.variables()
    return 0


def sweep(*arguments):
    return call(TOOLS, "-m", "tools.sweep", *arguments, cwd=os.getcwd())


def loops(*arguments):
    return call(TOOLS, "-m", "tools.loops", *arguments, cwd=os.getcwd())


def upstream(*arguments):
    return call(TOOLS, "-m", "tools.upstream_tests", *arguments, cwd=os.getcwd())


def catalogue():
    return call(TOOLS, "-m", "tools.catalogue")


def fingerprint(patch):
    digests = {}
    for proof in proofs_of(patch):
        found = evidence(proof.environment, patch)["digest"]
        print(found, "affected" if proof.unpatched else "unaffected", proof.environment)
        digests.update({found: None} if proof.unpatched else {})
    print(f"digests={json.dumps(list(digests))}")
    return 0


def on(described, *arguments):
    return call(Environment.parse(described), *arguments, cwd=os.getcwd())


COMMANDS = {
    one.__name__: one
    for one in (demo, test, lint, stacks, sweep, loops, upstream, catalogue, fingerprint, on)
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS or sys.argv[1:] == ["on"]:
        print(__doc__, file=sys.stderr)
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    try:
        sys.exit(COMMANDS[sys.argv[1]](*sys.argv[2:]))
    except (BuildError, LookupError) as error:
        sys.exit(f"dev.py: {error}")
