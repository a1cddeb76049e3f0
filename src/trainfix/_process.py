"""What this process is: the `trainfix` command, a rank of a job, or one that serves a job."""

from __future__ import annotations

import os
import sys

# torchrun's comes first: srun or mpirun may have started it once a node.
_RANKS = (
    *("RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"),
    *("MV2_COMM_WORLD_RANK", "SLURM_PROCID"),
)
_LAUNCHERS = ("torchrun", "deepspeed", "ds", "accelerate", "accelerate-launch", "horovodrun")
_SERVING_MODULES = ("torch.", "deepspeed.", "accelerate.commands.", "horovod.runner.", "wandb.")


def is_the_command() -> bool:
    """Whether this interpreter was started as `trainfix` or as `python -m trainfix`."""
    program: str = (getattr(sys, "argv", None) or ["-m"])[0]  # Python 3.7 has no argv at start-up
    if program != "-m":  # what argv says until the module has been imported
        return os.path.basename(program) == "trainfix"
    option, value = _started_with()
    return option != "c" and os.path.basename(value) == "trainfix"


def is_starting_up() -> bool:
    """Whether trainfix's sitecustomize is importing it, and will go on to apply the patches."""
    return hasattr(sys, "_trainfix_starting_up")


def rank() -> int | None:
    """None in a process that neither a process group nor a launcher has numbered."""
    numbers = (_rank_in_group(), *map(_number_in, _RANKS))
    return next((number for number in numbers if number is not None), None)


def is_first_rank() -> bool:
    """Lightning numbers its processes only within a node, until they have a process group."""
    if _rank_in_group() is not None:
        return rank() == 0
    node = _number_in("NODE_RANK") if rank() is None else None  # torchrun may reorder the nodes
    return not (rank() or node or _number_in("LOCAL_RANK"))


def only_serves() -> bool:
    """A launcher, or a worker that loads data or compiles: it has a framework, but no rank."""
    option, value = _started_with()
    if option == "m":
        return f"{value}.".startswith(_SERVING_MODULES)
    if option == "c":
        return "from multiprocessing." in value
    return os.path.basename(value) in _LAUNCHERS or "/torch/_inductor/" in value


def _rank_in_group() -> int | None:
    dist = sys.modules.get("torch.distributed")
    return int(dist.get_rank()) if dist and getattr(dist, "is_initialized", bool)() else None


def _number_in(variable: str) -> int | None:
    typed = os.environ.get(variable, "").strip()
    return int(typed) if typed.isdecimal() else None


def _started_with() -> tuple[str, str]:
    """("m", a module), ("c", code) or ("", a script)."""
    words = iter(_interpreter_arguments())
    for word in words:
        if not word.startswith("-"):
            return "", word
        option = word[1:].lstrip("bBdEiIOPqRsSuvx")  # those without a value may run together
        if option[:1] in ("c", "m", "W", "X"):
            value = option[1:] or next(words, "")
            if option[0] in "cm":
                return option[0], value
    return "", ""


def _interpreter_arguments() -> list[str]:
    if sys.version_info >= (3, 10):
        return sys.orig_argv[1:]
    try:
        with open("/proc/self/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[1:]
    except OSError:
        return []
