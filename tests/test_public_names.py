"""What the docs offer stays. `tests/unit/test_defaults.py` holds the released patch ids."""

import ast
import inspect
import json
import re
from pathlib import Path

import trainfix
from tools.stacks.environment import ROOT, Environment
from trainfix.cli.main import COMMANDS
from trainfix.core import report, settings
from trainfix.repros.kit import reproducer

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


def declared(owner, body, only=None):
    """The public names in a module's or a class's source, which may import what is absent here."""
    for node in body:
        target = getattr(node, "targets", [getattr(node, "target", None)])[0]
        name = getattr(node, "name", None) or getattr(target, "id", "_")
        if (name.startswith("_") and name != "__init__") or (only and name not in only):
            continue
        yield f"name {owner}.{name}"
        if isinstance(node, ast.ClassDef):
            yield from declared(f"{owner}.{name}", node.body)
        elif isinstance(node, ast.FunctionDef):
            positional = [argument.arg for argument in node.args.args if argument.arg != "self"]
            yield from (
                f"argument {owner}.{name}({n}: {argument})" for n, argument in enumerate(positional)
            )
            yield from (
                f"argument {owner}.{name}({keyword.arg})" for keyword in node.args.kwonlyargs
            )


def plugin_interface(source=ROOT / "src/trainfix"):
    def body(path):
        return ast.parse((source / path).read_bytes()).body

    (patch,) = [
        node for node in body("core/declaration.py") if getattr(node, "name", "") == "Patch"
    ]
    yield from declared("Patch", patch.body, ["wrap", "add", "setup", "around_import", "trigger"])
    yield from (f"name repros.kit.reproducer.{name}" for name in reproducer.__all__)
    yield from declared(
        "repros.kit.reproducer", body("repros/kit/reproducer.py"), reproducer.__all__
    )


def offered(folder):
    yield from plugin_interface()
    yield from (f"variable {name}" for name in settings.VARIABLES)
    yield from (f"state {state}" for state in report.BY_IMPORTANCE)
    yield from (f"name Entry.{name}" for name in trainfix.Entry.__slots__)
    yield from (f"name Report.{name}" for name in vars(trainfix.Report) if name[0] != "_")
    for name in trainfix.__all__:
        yield f"name {name}"
        value = getattr(trainfix, name)
        if inspect.isfunction(value) or name in ("Patch", "Fingerprint"):
            yield from (
                f"argument {name}({parameter})" for parameter in inspect.signature(value).parameters
            )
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
