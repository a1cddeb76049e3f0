"""The real package, in fresh interpreters."""

import os
import subprocess
import sys

import pytest

import trainfix
from trainfix.core.faults import known_faults
from trainfix.core.index import Index

INDEX = Index(plugins=False)


def python(code):
    source = os.path.dirname(os.path.dirname(trainfix.__file__))
    env = {name: value for name, value in os.environ.items() if not name.startswith("TRAINFIX_")}
    command = [sys.executable, "-S", "-c", code]
    done = subprocess.run(
        command, env={**env, "PYTHONPATH": source}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_bare_import_installs_no_hook():
    code = (
        "import sys; before = list(sys.meta_path); import trainfix; print(before == sys.meta_path)"
    )
    assert python(code) == "True\n"


def test_apply_loads_no_patch_and_nothing_slow():
    loaded = python("import sys, trainfix; trainfix.apply(); print(*sys.modules)").split()
    assert not {"logging", "packaging", "re", "typing", "wrapt"} & set(loaded)
    assert not [name for name in loaded if name.startswith("trainfix.patches.")]


@pytest.mark.parametrize("patch_id", INDEX.ids)
def test_each_declaration_agrees_with_its_place_and_its_needs(patch_id):
    patch = INDEX.load(patch_id)  # no framework is installed here, so none is imported
    assert (patch.id, patch.library) == (patch_id, INDEX.libraries[patch_id])
    assert patch.hooks
    assert patch.errors or hasattr(patch, "rows") or "crash" not in patch.symptoms
    for need in patch.needs:
        assert INDEX.load(need).default or not patch.default


def test_each_fault_has_an_id_of_its_own():
    faults = known_faults()
    ids = [*INDEX.ids, *(fault.id for fault in faults)]
    assert faults and len(set(ids)) == len(ids)
    prefixes = [fault.affects.packages[0].lower().replace("_", "-") for fault in faults]
    assert all(fault.id.startswith(f"{prefix}-") for fault, prefix in zip(faults, prefixes))


def test_every_source_file_compiles_on_this_python():
    for folder, _, files in os.walk(os.path.dirname(trainfix.__file__)):
        for path in (os.path.join(folder, file) for file in files if file.endswith(".py")):
            with open(path, encoding="utf-8") as source:
                assert compile(source.read(), path, "exec")
