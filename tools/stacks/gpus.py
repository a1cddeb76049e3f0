"""Compile the stand-in for GPUs, once for each build of torch."""

from __future__ import annotations

import hashlib
import subprocess
from pathlib import Path

from tools.stacks import build, cache
from tools.stacks.declaration import locked
from tools.stacks.native import STANDINS

GPUS = "fake_cuda"  # the stand-in that gives a CPU build of torch its devices
_GPUS_SINCE = (2, 3)  # the first torch on which it builds
_SOURCES = STANDINS / GPUS / "native"
_API_HEADERS = "torch/csrc/api/include"
_DESCRIBE = (
    "import torch; print(torch.__path__[0], int(torch.compiled_with_cxx11_abi()), sep='\\n')"
)


def fits(stack: str, torch: str) -> bool:
    """A CUDA build of torch has kernels of its own, which would ask for a driver."""
    is_cuda_build = any(pin.startswith("nvidia-cublas") for pin in locked(stack).pip)
    return not is_cuda_build and tuple(map(int, torch.split(".")[:2])) >= _GPUS_SINCE


def library(stack: str) -> Path:
    """A folder that holds it, to put on PYTHONPATH. Stacks with the same torch share one."""
    lock = locked(stack)
    torch = next(pin for pin in (*lock.conda, *lock.pip) if pin.startswith(("pytorch=", "torch==")))
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.iterdir()))
    entry = f"{GPUS}/{torch.replace('=', '-')}-{hashlib.sha256(sources).hexdigest()[:12]}"
    return cache.ensure(entry, torch, lambda folder: _compile(build.stack(stack), folder))


def _compile(stack: Path, folder: Path) -> None:
    describe = [str(stack / "bin/python"), "-I", "-c", _DESCRIBE]
    home, abi = subprocess.check_output(describe, text=True).splitlines()
    if Path(home, "lib/libtorch_cuda.so").exists():
        raise cache.BuildError(f"{GPUS} needs a CPU build of torch, and {home} is a CUDA build")
    folder.mkdir()
    cache.call(
        *("g++", "-std=c++20", "-O0", "-w", "-shared", "-fPIC", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"),
        *(f"-I{root}/include/{part}" for root in (home, stack) for part in ("", _API_HEADERS)),
        *(_SOURCES / "backend.cpp", "-o", folder / "_fake_cuda.so"),
        *(f"-L{home}/lib", f"-L{stack}/lib", "-lc10", "-ltorch_cpu"),
    )
