"""For each patch, `<id>.toml` lists the real releases that it is proved on."""

import json
from dataclasses import dataclass
from pathlib import Path

from tools.stacks.declaration import DEFAULT, read_toml
from tools.stacks.environment import Environment

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Proof:
    patch: str
    environment: Environment
    # The faults that the unpatched reproducer shows. None of them: this release is unaffected.
    unpatched: tuple
    # False: too slow to build or run in CI. `pytest --thorough` runs it.
    ci: bool
    # The other default patches are on too, because another bug stands in the way here.
    defaults: bool
    # The contract test runs here.
    contract: bool

    def __str__(self):
        return f"{self.patch}@{self.environment}"


def proofs_of(patch):
    return [_proof(patch, **row) for row in read_toml(FOLDER / f"{patch}.toml")["proofs"]]


def all_proofs():
    return [proof for path in sorted(FOLDER.glob("*.toml")) for proof in proofs_of(path.stem)]


def evidence(environment, patch):
    """What the patch's fingerprint and probe say there."""
    done = environment.run(FOLDER / "show_evidence.py", patch)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def _proof(
    patch, unpatched, stack=DEFAULT, pins=(), standin="", ci=True, defaults=False, contract=False
):
    environment = Environment(stack, tuple(pins), standin)
    return Proof(patch, environment, tuple(unpatched), ci, defaults, contract)
