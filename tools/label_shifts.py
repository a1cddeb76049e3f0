"""Read each model class of transformers that has a loss, and count how often it shifts its labels.

python dev.py shifts 4.51.3 5.27.1

It reads source and imports no model, so a release takes seconds. The exit code is 1 if a class
shifts twice and `transformers-double-shift` does not cover it.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from tools.evidence.records import Record
from trainfix.patches.transformers import double_shift

CAUSAL_LOSS = "ForCausalLMLoss"
NEXT_TOKEN_HEAD = re.compile("ForCausalLM|LMHead|ForConditionalGeneration")
SHIFTED_INPUT = re.compile(r"(shift_tokens_right|_shift_right|input_ids_from_labels)\(labels")
SLICED_LABELS = re.compile(r"\blabels\[(\.\.\.|:), 1:")


def package_of(release: str) -> Path:
    find = "import importlib.util as u; print(u.find_spec('transformers').origin)"
    where = Record(double_shift.patch.id).environment(release)
    return Path(where.run("-c", find).stdout.strip()).parent


def losses_of(package: Path) -> dict[str, str]:
    """transformers picks a model's loss by a part of its class's name."""
    path = package / "loss/loss_utils.py"
    table = path.read_text().partition("LOSS_MAPPING = ")[2] if path.exists() else ""
    return dict(re.findall(r'"(\w+)": (\w+)', table))


def forwards(package: Path) -> Iterator[tuple[ast.ClassDef, ast.FunctionDef]]:
    for path in sorted(package.glob("models/**/modeling_*.py")):
        if path.name.startswith(("modeling_tf_", "modeling_flax_")):
            continue
        body = ast.parse(path.read_text()).body
        for model in (node for node in body if isinstance(node, ast.ClassDef)):
            for method in (node for node in model.body if isinstance(node, ast.FunctionDef)):
                if method.name == "forward" and any(
                    "labels" in argument.arg for argument in method.args.args
                ):
                    yield model, method


def has_causal_loss(model: ast.ClassDef, losses: dict[str, str]) -> bool:
    source = ast.unparse(model)
    if re.search(r"self\._?loss_function = |def loss_function", source):
        return False
    chosen = re.findall(r"loss_type = '(\w+)'", source) or [model.name]
    kinds = chosen if chosen[0] in losses else re.findall("|".join(losses), chosen[0])
    return not kinds or losses[kinds[0]] == CAUSAL_LOSS


def shifts(model: ast.ClassDef, forward: ast.FunctionDef, losses: dict[str, str]) -> list[str]:
    """The ways in which it shifts. One that passes its labels on may name the inner class."""
    source = ast.unparse(forward)
    found = ["input"] if SHIFTED_INPUT.search(source) else []
    found += ["slice"] if SLICED_LABELS.search(source) else []
    passed_on = []  # which counts only if it takes no loss itself
    for call in (node for node in ast.walk(forward) if isinstance(node, ast.Call)):
        given = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        if ast.unparse(call.func) == "self.loss_function":
            if "shift_labels" not in given and has_causal_loss(model, losses):
                return [*found, "loss"]
        elif "labels" in given.get("labels", "") and ast.unparse(call.func).startswith("self."):
            inner = re.search(rf"{re.escape(ast.unparse(call.func))} = (\w+)", ast.unparse(model))
            passed_on.append(f"in {inner[1] if inner else 'another model'}")
    return found + passed_on[:1]


def resolved(ways: list[str], found: dict[str, list[str]]) -> list[str]:
    """An inner model that a config chooses is taken to shift only if the outer one does not."""
    own = [way for way in ways if not way.startswith("in ")]
    inner = [way[3:] for way in ways if way.startswith("in ")]
    if inner and inner[0] in found and inner[0] not in double_shift.CLASSES:
        return own + [shift for shift in found[inner[0]] if shift in ("slice", "loss")]
    return own or ways


def sweep(release: str) -> bool:
    package = package_of(release)
    losses = losses_of(package)
    found = {model.name: shifts(model, forward, losses) for model, forward in forwards(package)}
    found = {name: resolved(ways, found) for name, ways in found.items()}
    twice = {name for name, ways in found.items() if len(ways) > 1}
    missed = twice - set(double_shift.CLASSES)
    heads = set(filter(NEXT_TOKEN_HEAD.search, found))
    groups = {
        "twice, and patched": twice - missed,
        "TWICE, AND NOT PATCHED": missed,
        "once, by the default loss": {name for name in found if found[name] == ["loss"]} - heads,
        "never, so the caller must": {head for head in heads if not found[head]},
    }
    print(f"transformers {release}: {len(found)} classes take labels")
    for title, names in groups.items():
        if names:
            print(f"  {title}: {', '.join(sorted(names))}")
    return not missed


if __name__ == "__main__":
    covered = [sweep(release) for release in sys.argv[1:]]
    sys.exit(0 if all(covered) else 1)
