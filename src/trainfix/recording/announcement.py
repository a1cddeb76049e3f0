"""The one line by which a job's log shows that it ran with trainfix."""

from __future__ import annotations

from trainfix import __version__, _process
from trainfix.core import locate
from trainfix.core.log import say
from trainfix.core.report import APPLIED, PENDING
from trainfix.core.session import Session
from trainfix.core.settings import INFO


def announce(session: Session) -> None:
    """It comes with the first library, so it counts the patches that wait for another too."""
    if not _process.is_first_rank() or _process.only_serves():
        return
    libraries, report = session.index.libraries, session.status()
    versions = locate.versions(sorted({*libraries.values()}, key=str.lower))
    here = (patch_id for patch_id, library in libraries.items() if versions[library] is not None)
    on = [libraries[patch_id] for patch_id in here if report[patch_id].state in (APPLIED, PENDING)]
    named = ", ".join(f"{name} {versions[name]}".strip() for name in versions if name in on)
    count = "1 patch" if len(on) == 1 else f"{len(on)} patches"
    pin = f" (the defaults of {session.release})" if session.release else ""
    say(INFO, f"version {__version__} is on, with {count} for {named}{pin}")
