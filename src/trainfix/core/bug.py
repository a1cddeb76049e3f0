"""All that is known of a bug, whether a patch corrects it or not."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from trainfix.core.conditions import Conditions, Trait, common, occasional, rare
from trainfix.core.finding_kinds import WRONG_GRADIENT, FindingKind
from trainfix.core.gate import Gate, releases

__all__ = [
    "CRASH",
    "HANG",
    "SILENT",
    "SYMPTOMS",
    "WRONG_GRADIENT",
    "Bug",
    "Fault",
    "FindingKind",
    "RaisedElsewhere",
    "Traceback",
    "Trait",
    "common",
    "occasional",
    "rare",
    "releases",
]

SILENT, HANG, CRASH = "silent", "hang", "crash"
SYMPTOMS = (SILENT, HANG, CRASH)  # worst first


class RaisedElsewhere(str):
    """An error text that surfaces in the user's own code, or on another rank.

    Any other counts only if its traceback enters the bug's library.
    """


class Traceback(NamedTuple):
    """What `diagnose` needs beyond the error texts. Patterns are regular expressions."""

    through: str = ""  # a frame that it must have, if other parts of the library raise that too
    loader: str = ""  # for a refusal of `torch.load`: the frame that calls that
    allows: str = ""  # and the classes that the patch lets it load
    is_like_a_slip: bool = False  # a common mistake in a training loop gives the same one
    is_outer_cause: bool = False  # its library made the value that an inner library refuses
    explained_by: str = ""  # the id of a bug that is the cause, if the log shows that one too


class Bug:
    """What a patch and a fault both declare.

    summary: what goes wrong, in a user's words.
    affects: the releases that have the bug. The first package named is its library.
    meets: which jobs meet it. Without that it goes by its summary, and is never ruled out.
    shows_as: the findings that `trainfix check` gives for it.
    errors: texts that an unpatched run prints, each a literal part of one line.
    """

    def __init__(
        self,
        id: str,
        *,
        summary: str,
        symptoms: Sequence[str],
        affects: Gate,
        meets: Conditions | None = None,
        shows_as: Sequence[FindingKind] = (),
        errors: Sequence[str] = (),
        traceback: Traceback | None = None,
        links: Sequence[str] = (),
    ) -> None:
        if not symptoms or not set(symptoms) <= set(SYMPTOMS):
            raise ValueError(f"{id}: symptoms is a list drawn from {SYMPTOMS}, not {symptoms!r}")
        self.id, self.summary, self.affects, self.links = id, summary, affects, tuple(links)
        self.symptoms = tuple(symptom for symptom in SYMPTOMS if symptom in symptoms)
        self.meets, self.shows_as = meets or occasional(summary), tuple(shows_as)
        self.errors, self.traceback = tuple(errors), traceback or Traceback()

    @property
    def library(self) -> str:
        return self.affects.packages[0]

    @property
    def symptom(self) -> str:
        """The worst one."""
        return self.symptoms[0]


class Fault(Bug):
    """A bug that no patch corrects. advice: what to do, other than upgrade."""

    def __init__(
        self,
        id: str,
        *,
        summary: str,
        symptoms: Sequence[str],
        affects: Gate,
        meets: Conditions | None = None,
        errors: Sequence[str] = (),
        advice: str = "",
    ) -> None:
        meets = meets or occasional(". ".join(filter(None, [summary, advice])))
        super().__init__(
            id, summary=summary, symptoms=symptoms, affects=affects, meets=meets, errors=errors
        )
        self.advice = advice
