"""A copy of trainfix whose only patches are for two tiny libraries.

With it a test can have a patch fail, hang or be unverified, and is not moved by new real patches.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tools.stacks.environment import ROOT

HERE = Path(__file__).parent
MEAN, MEDIAN, SIDE = "toylib-wrong-mean", "toylib-wrong-median", "sidelib-wrong-sign"
TOYLIB = """
__version__ = "{version}"
{body}
def mean(values):
    return sum(values) // len(values)
"""


def build(folder):
    """Return a folder for PYTHONPATH."""
    package = folder / "trainfix"
    shutil.copytree(ROOT / "src/trainfix", package, ignore=shutil.ignore_patterns("__pycache__"))
    for kind in ("patches", "repros"):
        for library in (package / kind).iterdir():
            if library.is_dir() and library.name not in ("kit", "_changes"):
                shutil.rmtree(library)
        shutil.copytree(HERE / kind, package / kind, dirs_exist_ok=True)
    return folder


class Toy:
    """That copy, and a folder in which a test installs the libraries and runs commands."""

    def __init__(self, product, folder):
        self.product, self.folder, self.site = product, folder, folder / "site"
        self.site.mkdir()
        self.install_toylib()

    def install_toylib(self, version="1.0", body=""):
        self.write("site/toylib/__init__.py", TOYLIB.format(version=version, body=body))
        self.write("site/toylib/order.py", "def median(values):\n    return values[0]\n")

    def install_sidelib(self, body=""):
        source = f'__version__ = "1.0"\n{body}\ndef sign(x):\n    return 1\n'
        self.write("site/sidelib/__init__.py", source)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def variables(self, stack=None, **extra):
        inherited = stack.variables() if stack else os.environ
        env = {name: value for name, value in inherited.items() if "TRAINFIX_" not in name}
        path = [self.product, self.site, *([env["PYTHONPATH"]] if stack else [])]
        return {**env, "PYTHONPATH": os.pathsep.join(map(str, path)), "COLUMNS": "300", **extra}

    def start(self, *arguments, stack=None, **extra):
        return subprocess.Popen(
            [stack.python if stack else sys.executable, "-m", "trainfix", *map(str, arguments)],
            env=self.variables(stack, **extra),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=_heed_signals,
        )

    def trainfix(self, *arguments, **options):
        return finish(self.start(*arguments, **options))


def _heed_signals():
    """Tests that run in the background or under nohup would pass these on as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
