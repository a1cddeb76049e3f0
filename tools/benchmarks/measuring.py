"""Ratios of times, and peaks of memory."""

from __future__ import annotations

import statistics
import time
from pathlib import Path
from typing import Callable

Timed = Callable[[], float]  # does something, and gives the seconds that it took


def ratio(measured: Timed, baseline: Timed, rounds: int) -> float:
    """Of the medians."""
    ours, theirs = interleaved(measured, baseline, rounds)
    return statistics.median(ours) / statistics.median(theirs)


def paired_ratio(measured: Timed, baseline: Timed, rounds: int) -> str:
    """The median of each round's own ratio, which a slow drift leaves alone; its 95% interval."""
    ratios = sorted(ours / theirs for ours, theirs in zip(*interleaved(measured, baseline, rounds)))
    edge = int(rounds / 2 - 0.98 * rounds**0.5)
    return f"{statistics.median(ratios):.3f}x ({ratios[edge]:.3f} to {ratios[-1 - edge]:.3f})"


def interleaved(measured: Timed, baseline: Timed, rounds: int) -> tuple[list[float], list[float]]:
    """The times of each, less two to warm up. They take turns to go first."""
    times: dict[Timed, list[float]] = {measured: [], baseline: []}
    for number in range(rounds + 2):
        for run in (measured, baseline)[:: 1 if number % 2 else -1]:
            times[run].append(run())
    return times[measured][2:], times[baseline][2:]


def timed(function: Callable[[], object]) -> Timed:
    def run() -> float:
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    return run


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def extra_megabytes(function: Callable[[], object]) -> float:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to what is in use now
    before = peak_megabytes()
    function()
    return peak_megabytes() - before
