"""Train on pairs of releases that pip allows, and find where a pair stops working.

A library's release is tried with the oldest and the newest minor of a neighbour that its metadata
allows. If one of them fails with trainfix, the search halves the way to the neighbour of its day.
The exit code is 1 if a pair fails and no listed fault says so.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import sys
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from tools import results
from tools.evidence.releases import releases_of
from tools.grid.__main__ import counts
from tools.grid.suite import Suite, suites
from tools.stacks.cache import BuildError
from tools.stacks.declaration import DataError
from tools.stacks.environment import Environment
from trainfix.core.faults import known_faults
from trainfix.core.gate import Placement
from trainfix.repros.kit import runner
from trainfix.repros.kit.outcome import RIGHT, Outcome

SUITES = suites()
OLDEST = {"transformers": "4.37", "accelerate": "0.21"}
# A hub that suits both `datasets` and every transformers 5, with what it imports.
HUB = ("huggingface_hub==1.33.0", "httpx==0.29.0", "httpcore==1.0.9", "certifi==2025.8.3")
KERNELS = "kernels==0.10.5"  # transformers 5.2 cannot be imported beside the newest
USERS = {
    "transformers": ("4.37.2", "4.41.2", "4.44.2", "4.46.3", "4.51.3", "4.57.6", "5.27.1"),
    "peft": ("0.7.1", "0.10.0", "0.13.2", "0.15.2", "0.17.1", "0.18.1", "0.22.0"),
    "trl": ("0.11.4", "0.12.2", "0.15.2", "0.19.1", "0.23.1", "0.29.1", "1.20.0"),
}
NEIGHBOURS = {"transformers": "accelerate", "peft": "transformers", "trl": "transformers"}


@dataclasses.dataclass(frozen=True)
class Pair:
    library: str
    release: str
    beside: str  # the neighbour's release

    def __str__(self) -> str:
        return f"{self.library} {self.release} | {NEIGHBOURS[self.library]} {self.beside}"

    @functools.cached_property
    def environment(self) -> Environment:
        own = _at_home(self.library, self.release)
        if self.library == "transformers":
            return own.adding(f"accelerate=={self.beside}")
        there = SUITES["trainer"].environment(self.beside)
        if self.library == "peft":
            return there.adding(f"peft=={self.release}")
        # TRL needs `datasets`, and a release of accelerate that suits both.
        is_new = Version(self.beside).major >= 5
        taken = ("transformers", "tokenizers")
        accelerate = max((str(where.version("accelerate")) for where in (own, there)), key=Version)
        pins = [f"{name}=={there.version(name)}" for name in taken]
        pins += [*HUB, KERNELS] if is_new and there.pins else ()
        peft = f"peft=={(there if is_new else own).version('peft')}"
        stack = Environment("trl-1" if is_new else "trl-0")
        return stack.adding(*pins, peft, f"accelerate=={accelerate}", f"trl=={self.release}")

    def run(self, patched: bool) -> Outcome:
        grid = {"GRID_SEED": "0", "GRID_ONLY": "", "GRID_EVERY": "1"}
        env = self.environment.variables(PAIR_USER=self.library, **grid)
        python = self.environment.python
        return runner.run("tools.pairs.cases", defaults=patched, python=python, env=env)[0]

    @property
    def is_listed(self) -> bool:
        both = {self.library, NEIGHBOURS[self.library]}
        versions = {package: self.environment.version(package) for package in both}
        gates = (fault.affects for fault in known_faults() if set(fault.affects.packages) == both)
        return any(gate.place(versions) is Placement.INSIDE for gate in gates)


def _at_home(library: str, release: str) -> Environment:
    suite = {"transformers": SUITES["trainer"], "trl": SUITES["trl"]}.get(library)
    return (suite or releases_of(library)).environment(release)


def allowed(library: str, release: str) -> list[str]:
    """The last release of each minor of its neighbour."""
    name = NEIGHBOURS[library]
    ask = f"import importlib.metadata as m; print(*m.requires({library!r}), sep='\\n')"
    needs = map(Requirement, _at_home(library, release).run("-c", ask).stdout.splitlines())
    bounds = [need.specifier for need in needs if need.name == name and _is_usual(need)]
    minors = Suite(name, "", since=OLDEST[name]).releases()
    return [minor for minor in minors if all(minor in bound for bound in bounds)]


def _is_usual(need: Requirement) -> bool:
    """Trainer's needs are in the extra `torch`."""
    return need.marker is None or need.marker.evaluate({"extra": "torch"})


def search(library: str, release: str) -> Iterator[tuple[Pair, Outcome]]:
    """Both ends, with trainfix; and for an end that fails, the nearest minor that does."""
    pairs = [Pair(library, release, neighbour) for neighbour in allowed(library, release)]
    of_its_day = Version(str(_at_home(library, release).version(NEIGHBOURS[library])))
    home = min(sum(Version(pair.beside) < of_its_day for pair in pairs), len(pairs) - 1)
    for end in sorted({0, len(pairs) - 1}):
        outcome = pairs[end].run(patched=True)
        yield pairs[end], outcome
        good, bad = home, end
        while outcome.verdict != RIGHT and abs(good - bad) > 1:
            middle = (good + bad) // 2
            tried = pairs[middle].run(patched=True)
            good, bad, outcome = (
                (middle, bad, outcome) if tried.verdict == RIGHT else (good, middle, tried)
            )
        if bad != end:
            yield pairs[bad], outcome


def main() -> int:
    parser = argparse.ArgumentParser(prog="python dev.py pairs", description=__doc__)
    parser.add_argument("library", choices=USERS)
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help="by default, a sample")
    options = parser.parse_args()
    print("| release | beside | unpatched | with trainfix |\n|---|---|---|---|")
    is_all_known = True
    unpatched: list[Outcome] = []
    patched: list[Outcome] = []
    for release in options.releases or USERS[options.library]:
        for pair, outcome in search(options.library, release):
            verdict = outcome.verdict
            before = pair.run(patched=False) if outcome.triggered else outcome
            unpatched.append(before)
            patched.append(outcome)
            if verdict != RIGHT:
                is_all_known &= pair.is_listed
                verdict += f", {'listed' if pair.is_listed else 'NOT LISTED'}: {outcome.detail}"
            print(f"| {pair} | {before.verdict} | {verdict[:240]} |", flush=True)
    if not options.releases:
        key = {"library": options.library, "beside": NEIGHBOURS[options.library]}
        figures = {"unpatched": counts(unpatched), "defaults": counts(patched)}
        results.save("pairs", key, {"pairs": len(patched), **figures})
    return 0 if is_all_known else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BuildError, DataError) as error:
        sys.exit(str(error))
