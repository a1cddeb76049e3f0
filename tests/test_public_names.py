"""What has been released stays. `public_names.txt` only ever gains lines."""

import inspect
import json
import re
from pathlib import Path

import trainfix
from tools.stacks.environment import Environment
from trainfix.cli.main import COMMANDS
from trainfix.core import report, settings
from trainfix.core.index import Index

RELEASED = Path(__file__).with_name("public_names.txt")
CRASH_LOG = Path(__file__).parent / "cli/samples/crash.log"
A_PATCH = "deepspeed-zero2-none-grads"


def command(*arguments):
    return Environment("tools").run("-m", "trainfix", *arguments).stdout


def keys(value, path):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if not isinstance(value, dict) or path.endswith(("versions", "fixed_in")):  # keyed by package
        return {path}
    return {key for name, item in value.items() for key in keys(item, f"{path}.{name}")} | {path}


def offered(folder):
    yield from (f"patch {patch_id}" for patch_id in Index(plugins=False).ids)
    yield from (f"variable {name}" for name in settings.SWITCHES)
    yield from (f"state {state}" for state in report.BY_IMPORTANCE)
    yield from (f"name Entry.{name}" for name in trainfix.Entry.__slots__)
    for name in trainfix.__all__:
        yield f"name {name}"
        value = getattr(trainfix, name)
        if inspect.isfunction(value) or name in ("Patch", "Fingerprint"):
            yield from (f"argument {name}({one})" for one in inspect.signature(value).parameters)
    for name in (module.__name__.rpartition(".")[2] for module in COMMANDS):
        usage = command(name, "--help").partition("\n\n")[0]
        yield f"command {name}"
        yield from (f"flag {name} {flag}" for flag in re.findall(r"--[a-z-]+", usage))
    pins = folder / "requirements.txt"
    pins.write_text("deepspeed==0.3.10\ntorch\n")
    inputs = {"audit": [pins], "diagnose": [CRASH_LOG], "explain": [A_PATCH], "verify": [A_PATCH]}
    for name, arguments in {**inputs, "status": []}.items():
        yield from keys(json.loads(command(name, "--json", *arguments)), f"json {name}")


def test_nothing_released_is_gone_and_everything_offered_is_listed(tmp_path):
    now, released = set(offered(tmp_path)), set(RELEASED.read_text().splitlines())
    assert sorted(released - now) == [], "programs written against these would break"
    assert sorted(now - released) == [], f"add these to {RELEASED.name}"
