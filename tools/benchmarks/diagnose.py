"""Time `trainfix diagnose` and measure its peak memory, on logs whose only error is at the end.

python dev.py on tools tools/benchmarks/diagnose.py [MEGABYTES]
"""

from __future__ import annotations

import base64
import gzip
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable

from tools import results
from trainfix.core.index import Index

INDEX = Index()
CRASH = (Path(__file__).parents[2] / "tests/cli/samples/crash.log").read_bytes()
LINES = 40_000  # in the piece that is repeated, which is larger than diagnose's blocks


def training_lines() -> bytes:
    line = "node-{}: [rank{}]: \x1b[32mINFO\x1b[0m step={} loss={:.5f} lr=3e-05 samples/s={:.1f}\n"
    rows = ((n % 4, n % 32, n, random.random(), random.random() * 900) for n in range(LINES))
    return "".join(line.format(*row) for row in rows).encode()


def progress_bar() -> bytes:
    return "".join(f"\r{n % 100}%|███▏  | {n}/{LINES} [3.1it/s]" for n in range(LINES)).encode()


def random_lines() -> bytes:
    return base64.encodebytes(os.urandom(LINES * 57))


LOGS: dict[str, tuple[Callable[[], bytes], Callable[[bytes], bytes]]] = {
    "coloured training lines": (training_lines, bytes),
    "the same in gzip": (training_lines, gzip.compress),
    "one progress bar, with no newline": (progress_bar, bytes),
    "random text": (random_lines, bytes),
}


def measure(
    make_piece: Callable[[], bytes], pack: Callable[[bytes], bytes], size: int
) -> tuple[float, float]:
    piece = make_piece()
    with tempfile.NamedTemporaryFile() as log:
        log.writelines([pack(piece)] * -(-size // len(piece)) + [pack(CRASH)])
        log.flush()
        command = [sys.executable, "-m", "trainfix", "diagnose", log.name]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, "the error was not found"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    megabytes = int(sys.argv[1]) if sys.argv[1:] else 1000
    texts = {error for patch_id in INDEX.ids for error in INDEX.load(patch_id).errors}
    print(f"{megabytes} MB of text, {len(texts)} error texts")
    rows = []
    for name, (make_piece, pack) in LOGS.items():
        seconds, memory = measure(make_piece, pack, megabytes * 10**6)
        print(f"{name}: {seconds:.1f} s of CPU, {memory:.0f} MB", flush=True)
        rows.append(
            {"log": name, "CPU time": f"{seconds:.0f} s", "peak memory": f"{memory:.0f} MB"}
        )
    if not sys.argv[1:]:
        results.save("diagnose", {}, *rows)
