"""Run a reproducer in fresh processes, on loopback, and collect each case's outcome."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Mapping, Sequence

from trainfix.core.settings import DISABLE, FORCE, PLUGINS, PREFIX
from trainfix.repros.kit.driver import OUTPUT_BYTES
from trainfix.repros.kit.outcome import CRASH, HANG, START_UP, Outcome, Run
from trainfix.repros.kit.processes import MARK, end_marked

START_UP_SECONDS = 600  # imports from a cold network disk
SLACK_SECONDS = 30
# A job's own launcher must not reach into the reproducer's ranks.
_LAUNCHERS = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "MASTER_", "CROSS_"),
    *("TORCHELASTIC_", "SLURM_", "OMPI_COMM_", "PMI_", "PMIX_", "MV2_COMM_", "DMLC_", "WANDB_"),
    *("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_", "HOROVOD_CROSS_", "HOROVOD_GLOO_"),
)


def run(
    module: str,
    patches: Sequence[str] = (),
    *,
    defaults: bool = False,
    exactly: bool = False,
    cases: Sequence[str] | None = None,
    python: str = sys.executable,
    env: Mapping[str, str] = os.environ,
    starting: Callable[[str], None] = lambda case: None,
) -> Run:
    """Run `module.repro` with `patches` applied, and with the default set if `defaults`.

    exactly: what they need is left out unless it is named, to show what a run does without it.
    """
    with tempfile.TemporaryDirectory(prefix="trainfix-") as name:
        folder = Path(name)
        plan: dict[str, object] = {
            "module": module,
            "patches": patches,
            "defaults": defaults,
            "cases": cases,
        }
        plan.update(exactly=exactly, parent=os.getpid())
        (folder / "plan.json").write_text(json.dumps(plan))
        (folder / "events.jsonl").touch()
        with (folder / "driver.log").open("wb") as log:
            driver = subprocess.Popen(
                [python, "-m", "trainfix.repros.kit.driver", name],
                env=isolated(env, folder, patched=bool(patches or defaults)),
                cwd=name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            return _follow(driver, folder, starting)
        finally:
            driver.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                driver.wait(5)
            driver.kill()
            driver.wait()
            end_marked(folder.name)


def isolated(inherited: Mapping[str, str], folder: Path, patched: bool) -> dict[str, str]:
    """The variables of a run that stays on loopback and in `folder`."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = {
        name: value
        for name, value in inherited.items()
        if not name.startswith(_LAUNCHERS)
        and (not name.upper().startswith(PREFIX) or FORCE in value.lower() or name == PLUGINS)
    }
    env.update({MARK: folder.name, DISABLE: "0" if patched else "1", "TMPDIR": str(folder)})
    env.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback, NCCL_IB_DISABLE="1")
    env.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    env.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    return env


def _follow(driver: subprocess.Popen[bytes], folder: Path, starting: Callable[[str], None]) -> Run:
    outcomes: list[Outcome] = []
    case, deadline, seen = START_UP, time.monotonic() + START_UP_SECONDS, 0
    while True:
        ended = driver.poll() is not None
        lines = (folder / "events.jsonl").read_text().split("\n")[:-1]
        for event in map(json.loads, lines[seen:]):
            if "starting" in event:
                case = event["starting"]
                deadline = time.monotonic() + event["seconds"] + SLACK_SECONDS
                starting(case)
            else:
                outcomes.append(Outcome(**event["outcome"]))
        seen = len(lines)
        if ended and driver.returncode == 0:
            return outcomes
        if ended or time.monotonic() > deadline:
            output = (folder / "driver.log").read_bytes()[-OUTPUT_BYTES:].decode(errors="replace")
            last_words = "".join(output.strip().splitlines()[-1:])
            died = (CRASH, f"the process ended with status {driver.returncode}: {last_words}")
            verdict, detail = died if ended else (HANG, "the process ran past its time limit")
            return [*outcomes, Outcome(case, verdict, detail, output=output)]
        time.sleep(0.05)
