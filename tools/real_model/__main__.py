"""Fine-tune distilgpt2 without trainfix and with it, and save how far off each run is."""

from __future__ import annotations

import argparse
import re
import sys

from tools import results
from tools.real_model.runs import FINE_TUNES
from trainfix.repros.kit.judge import Effect, effects
from trainfix.repros.kit.outcome import Outcome


def in_words(outcome: Outcome) -> str:
    distance = re.search(r"is (\S+%) away", outcome.detail)
    return f"{distance[1]} off" if distance else outcome.verdict


def main() -> int:
    parser = argparse.ArgumentParser(prog="python dev.py real-model", description=__doc__)
    parser.add_argument("pins", nargs="*", metavar="PIN", help=f"by default {' '.join(FINE_TUNES)}")
    pins = parser.parse_args().pins or list(FINE_TUNES)
    for unknown in sorted({*pins} - {*FINE_TUNES}):
        parser.error(f"{unknown!r} is none of {', '.join(FINE_TUNES)}")
    found = set()
    for pin in pins:
        unpatched, patched = (FINE_TUNES[pin].run(is_patched) for is_patched in (False, True))
        found |= {effect for effect, _ in effects(unpatched, patched)}
        rows = [
            {"job": after.case, "unpatched": in_words(before), "defaults": in_words(after)}
            for before, after in zip(unpatched, patched, strict=True)
        ]
        results.save("real-model", {"release": pin.replace("==", " ")}, *rows)
        print(*(results.markdown_row(pin, *row.values()) for row in rows), sep="\n", flush=True)
    return int(not found <= {Effect.CURED, Effect.UNCHANGED})


if __name__ == "__main__":
    sys.exit(main())
