"""What check_ranks() compares, and how it words a difference."""

from __future__ import annotations

import collections
import os
import sys
from typing import Any, Dict, Iterable, Mapping

import trainfix
from trainfix.core import locate
from trainfix.core.report import OFF, PROBLEMS
from trainfix.core.session import Session
from trainfix.core.settings import Settings
from trainfix.ranks import RanksError, name_ranks
from trainfix.ranks.meeting import Meeting

Facts = Dict[str, str]  # a package's version, or a patch's selection
_SHOWN_NAMES = 8


def check_ranks(session: Session, timeout: float) -> None:
    if not timeout > 0:
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}")
    dist = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        raise RanksError("call check_ranks() after torch.distributed.init_process_group()")
    if dist.get_backend() == "mpi":
        raise RanksError("check_ranks() needs the process group's store, and MPI groups have none")

    def blame(absent: Iterable[int]) -> str:
        return (
            f"check_ranks() timed out: {name_ranks(absent)} did not call it within {timeout:g} s. "
            "Every rank must call it; pass a larger timeout= if some are slow to get there."
        )

    def complaint(facts: Mapping[int, Any]) -> str:
        lines = _differences(facts)
        return "\n  ".join(["the ranks are not in step:", *lines]) if lines else ""

    mine = _facts(session)
    meeting = Meeting(
        dist.distributed_c10d._get_default_store(), dist.get_rank(), dist.get_world_size()
    )
    try:
        verdict = meeting.hold(mine, complaint, blame, timeout)
    except RuntimeError as error:
        raise RanksError(
            "check_ranks() lost the process group's store: rank 0, or the launcher that hosts the "
            "store, has probably exited. Every rank must call check_ranks()."
        ) from error
    if verdict:
        raise RanksError(verdict)


def _facts(session: Session) -> Facts:
    """Applied and pending count as one: ranks need not import the same libraries."""
    index = session.index
    packages = set(index.libraries.values())
    packages.update(name for patch in index.loadable() for name in patch.affects.packages)
    facts = {"trainfix": trainfix.__version__}
    for package, version in locate.versions(sorted(packages)).items():
        if version is not None:
            facts[package] = version or "of unknown version"
    forced = Settings(os.environ, index.ids).forced
    for entry in sorted(session.status(), key=lambda entry: entry.id):
        selected = "forced" if entry.id in forced else "selected"
        facts[entry.id] = entry.state if entry.state in (OFF, *PROBLEMS) else selected
    return facts


def _differences(facts: Mapping[int, Facts]) -> list[str]:
    """One line for each way in which the ranks split, however many names split that way."""
    names_by_split = collections.defaultdict(list)
    for name in dict.fromkeys(name for fact in facts.values() for name in fact):
        ranks_by_value = collections.defaultdict(list)
        for rank in sorted(facts):
            ranks_by_value[facts[rank].get(name, "not installed")].append(rank)
        if len(ranks_by_value) > 1:
            parts = (f"{value} on {name_ranks(ranks)}" for value, ranks in ranks_by_value.items())
            names_by_split["; ".join(parts)].append(name)
    lines = []
    for split, names in names_by_split.items():
        more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
        lines.append(f"{', '.join(names[:_SHOWN_NAMES])}{more}: {split}")
    return lines
