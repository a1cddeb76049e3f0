"""Run a reproducer in fresh processes, on loopback, and collect each case's outcome."""

from __future__ import annotations

import json
import os
import sys
from typing import Callable, Mapping, Sequence

from trainfix.core.settings import DISABLE, FORCE, PLUGINS, PREFIX
from trainfix.repros.kit import driver
from trainfix.repros.kit.outcome import CRASH, HANG, START_UP, Outcome, Run
from trainfix.repros.kit.supervisor import Supervisor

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
    python: str | None = sys.executable,
    env: Mapping[str, str] = os.environ,
    starting: Callable[[str], None] = lambda case: None,
) -> Run:
    """Run `module.repro` with `patches` applied, and with the default set if `defaults`.

    exactly: what they need is left out unless it is named, to show what a run does without it.
    python: None for a fork of this process, which saves the imports that it has done.
    """
    plan = driver.Plan(module, patches, defaults, exactly, cases, os.getpid())
    with Supervisor(isolated(env, patched=bool(patches or defaults)), grace=5) as supervisor:
        (supervisor.folder / "plan.json").write_text(json.dumps(plan))
        if python is None:
            supervisor.fork(lambda: driver.main(str(supervisor.folder)))
        else:
            supervisor.spawn([python, "-m", driver.__name__, str(supervisor.folder)])
        outcomes, case = [], START_UP
        for event in supervisor.events(START_UP_SECONDS):
            if "starting" in event:
                case = event["starting"]
                supervisor.allow(event["seconds"] + SLACK_SECONDS)
                starting(case)
            else:
                outcomes.append(Outcome(*event["outcome"]))
        if list(supervisor.exits.values()) != [0]:
            verdict, detail = CRASH if supervisor.exits else HANG, supervisor.ending()
            outcomes += [Outcome(case, verdict, f"the process {detail}", output=supervisor.output)]
        return outcomes


def isolated(inherited: Mapping[str, str], patched: bool) -> dict[str, str]:
    """The variables of a run that stays on loopback."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = {
        name: value
        for name, value in inherited.items()
        if not name.startswith(_LAUNCHERS)
        and (not name.upper().startswith(PREFIX) or FORCE in value.lower() or name == PLUGINS)
    }
    env[DISABLE] = "0" if patched else "1"
    env.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback, NCCL_IB_DISABLE="1")
    env.update(NVIDIA_TF32_OVERRIDE="0")  # the tolerances are float32's
    env.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    env.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    return env
