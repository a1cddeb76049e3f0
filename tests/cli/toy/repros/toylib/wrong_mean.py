"""The variable TOY makes it misbehave in one way."""

import os
import subprocess
import time
from pathlib import Path

from trainfix.repros.kit.reproducer import CannotRun, Reproducer, require

TOY = os.environ.get("TOY", "")
toylib = None if TOY.startswith("no import") else __import__("toylib")


def hang():
    """With a descendant that has left the process group."""
    subprocess.Popen(["sleep", "900"], start_new_session=True)
    Path(os.environ["TOY_HANGING"]).touch()
    time.sleep(900)


repro = Reproducer(hang if TOY == "hang at start-up" else None)


@repro.case("one and two", ranks=2, seconds=1 if TOY == "brief hang" else 300)
def one_and_two(rank):
    unpatched = os.environ["TRAINFIX_DISABLE"] == "1"
    if TOY == "no device" or (TOY == "no device at first" and unpatched):
        raise CannotRun("there is no device")
    if TOY in ("hang", "brief hang"):
        hang()
    if toylib is None:
        require(TOY == "no import", "it rounded down")
        return
    if TOY == "another bug":
        require(__import__("sidelib").sign(-2) == -1, "the sign is wrong")
        return
    require(os.environ["MASTER_ADDR"] == "127.0.0.1", "it left loopback")
    require(toylib.mean([2, 2] if TOY == "no bug" else [1, 2]) in (1.5, 2), "it rounded down")
