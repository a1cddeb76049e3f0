"""For a fault whose error other code raises too."""

from __future__ import annotations

from trainfix.core.bug import Fault, Traceback


def raised_through(route: str, fault: Fault) -> Fault:
    """Its errors count only where the traceback matches `route`, as for `Traceback.through`."""
    fault.traceback = Traceback(through=route)
    return fault


def loaded_by(caller: str, fault: Fault) -> Fault:
    """A refusal of `torch.load` counts only where its caller matches, whatever the class."""
    fault.traceback = Traceback(loader=caller)
    return fault
