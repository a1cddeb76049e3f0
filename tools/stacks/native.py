"""Compile Horovod and BytePS from their source releases, editing none of their files."""

from __future__ import annotations

import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Dict, Tuple

from tools.stacks import cache

STANDINS = Path(__file__).parent.parent / "standins"
_Prepared = Tuple[object, Dict[str, str]]  # what pip installs, and its variables


def install(pin: str, stack: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # Unoptimised code compiles several times faster, and no test times it.
        compiler = scratch / "c++"
        compiler.write_text('#!/bin/sh\nexec g++ "$@" -O0 -g0 -w\n')
        compiler.chmod(0o755)
        source, env = BUILDERS[pin.partition("==")[0]](pin, stack, scratch, compiler)
        options = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--target", target]
        cache.call(stack / "bin/python", "-m", "pip", "install", *options, source, env=env)


def _prepare_horovod(pin: str, stack: Path, scratch: Path, compiler: Path) -> _Prepared:
    tools = scratch / "bin"  # MPI's compiler wrappers, without the rest of the stack's bin/
    tools.mkdir()
    for tool in ("mpicxx", "mpicc", "mpiexec"):
        (tools / tool).symlink_to(stack / "bin" / tool)
    before_cmake = int(pin.split(".")[1]) < 20
    return pin, {
        **({"CC": str(compiler), "CFLAGS": "-include stdexcept"} if before_cmake else {}),
        "PATH": f"{tools}:{Path(shutil.which('g++') or '/usr/bin/g++').parent}:{stack / 'bin'}",
        "CXX": str(compiler),
        "MPICH_CXX": "g++",
        "MPICH_CC": "gcc",
        "MAKEFLAGS": "-j2",
        "HOROVOD_WITH_PYTORCH": "1",
        "HOROVOD_WITH_MPI": "1",
        "HOROVOD_WITHOUT_GLOO": "1",
        "HOROVOD_WITHOUT_TENSORFLOW": "1",
        "HOROVOD_WITHOUT_MXNET": "1",
    }


def _prepare_byteps(pin: str, stack: Path, scratch: Path, compiler: Path) -> _Prepared:
    nccl = scratch / "nccl"
    env = {
        "CC": str(compiler),
        "CXX": str(compiler),
        "CPATH": f"{STANDINS / 'cuda_headers'}:{scratch / 'include'}",
        "CFLAGS": "-include memory -include stdexcept -include string",
        "LDFLAGS": f"-Wl,-rpath,{stack / 'lib'}",
        "BYTEPS_NCCL_HOME": str(nccl),
        "BYTEPS_WITH_PYTORCH": "1",
        "BYTEPS_WITHOUT_TENSORFLOW": "1",
        "BYTEPS_WITHOUT_MXNET": "1",  # else setup.py writes into the system's CUDA folder
    }
    download = ["download", "--no-deps", "--no-build-isolation", "--dest", scratch, pin]
    cache.call(stack / "bin/python", "-m", "pip", *download, env=env)
    with tarfile.open(next(scratch.glob("byteps-*.tar.gz"))) as archive:
        archive.extractall(scratch / "source")
    source = next((scratch / "source").iterdir())

    # ps-lite downloads ZeroMQ unless it finds one in deps/, so give it the stack's.
    ps_lite = source / "3rdparty/ps-lite"
    links = {
        scratch / "include/numa.h": "include/numa.h",
        scratch / "include/zmq.h": "include/zmq.h",
        ps_lite / "deps/include/zmq.h": "include/zmq.h",
        ps_lite / "deps/lib/libzmq.a": "lib/libzmq.so",
        nccl / "lib/libnuma.so": "lib/libnuma.so",
    }
    for link, original in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(stack / original)
    cache.call("ar", "rc", nccl / "lib/libnccl_static.a")
    cache.call("make", "-j2", "ps", f"CXX={compiler}", "WGET=false", cwd=ps_lite)
    return source, env


BUILDERS = {"horovod": _prepare_horovod, "byteps": _prepare_byteps}
