"""Run what the README and the production page show, in order, in a new copy of the default stack.

`sh` and `dockerfile` blocks run line by line, and `python` blocks whole. A command must exit 0,
unless its comment says "exits 1". `text` blocks are output, and are not run.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cli.support import PROGRAMS, SAMPLES
from tests.real.support import on
from tools.stacks.environment import ROOT, Environment
from trainfix.repros.kit.launchers import free_port

STACK = Environment()
READERS_FILES = {
    "train.py": (PROGRAMS / "job.py").read_text(),
    "train.log": (SAMPLES / "crash.log").read_text(),
    "requirements.txt": "deepspeed==0.18.2\ntorch==2.6.0\n",
    "ds_config.json": '{"zero_optimization": {"stage": 2}, "gradient_accumulation_steps": 2}',
}


def steps_of(text):
    """Each is a kind, and its text."""
    blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    for language, block in blocks:
        lines = [line.strip() for line in block.replace("\\\n", " ").splitlines()]
        lines = [line for line in lines if line and not line.startswith("#")]
        if language == "python":
            yield "python", block
        elif language == "sh":
            for line in lines:
                is_export = line.startswith("export ")
                yield ("ENV", line.partition(" ")[2]) if is_export else ("RUN", line)
        elif language == "dockerfile":
            yield from (tuple(line.split(" ", 1)) for line in lines)
        else:
            assert language == "text", f"a block of {language or 'no language'} would not be run"


class Reader:
    """Someone in a clone, with a Python that has the frameworks and lacks trainfix."""

    def __init__(self, folder):
        self.clone, venv = folder / "clone", folder / "venv"
        for checkout in (self.clone, self.clone / "vendor/trainfix"):
            shutil.copytree(ROOT / "src", checkout / "src", ignore=shutil.ignore_patterns("*.pyc"))
            for path in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICENSE*")):
                shutil.copy(path, checkout)
        for name, text in READERS_FILES.items():
            (self.clone / name).write_text(text)
        subprocess.run([STACK.python, "-m", "venv", "--without-pip", venv], check=True)
        scripts = Path(STACK.python).parent
        (site,) = venv.glob("lib/python*/site-packages")
        (site / "stack.pth").write_text(str(scripts.parent / site.relative_to(venv)))
        for name in ("pip", "torchrun", "deepspeed", "accelerate"):
            body = (scripts / name).read_text().partition("\n")[2]
            (venv / "bin" / name).write_text(f"#!{venv}/bin/python\n{body}")
            (venv / "bin" / name).chmod(0o755)
        self.env = STACK.variables(PATH=f"{venv}/bin:{os.environ['PATH']}", DS_ACCELERATOR="cpu")
        self.env.update(PET_MASTER_PORT=str(free_port()), GLOO_SOCKET_IFNAME="lo")
        del self.env["PYTHONPATH"]

    def follow(self, kind, text):
        if kind == "ENV":
            self.env.update(pair.split("=", 1) for pair in shlex.split(text, comments=True))
        elif kind == "COPY":
            source, target = text.split()
            assert source == target and (self.clone / source).exists(), text
        elif kind == "python":
            (self.clone / "shown.py").write_text(text)
            alone = f"RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()}"
            self.run(f"{alone} python shown.py")
        elif text.startswith("python dev.py "):  # it would run these tests again
            usage = (ROOT / "dev.py").read_text()
            assert f"python dev.py {text.split()[2]} " in usage, text
        else:
            assert kind == "RUN", f"{kind} cannot be followed here"
            self.run(text, expected=int(bool(re.search(r"#.*\bexits 1\b", text))))

    def run(self, line, expected=0):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            env=self.env,
            cwd=self.clone,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        story = f"{line}\n{done.stdout[-2000:]}{done.stderr[-3000:]}"
        assert done.returncode == expected and "Traceback" not in done.stderr, story
        assert not re.search("is not a trainfix variable|TRAINFIX_\\w+ cannot be", story), story


@pytest.mark.parametrize(
    "page", [on(STACK, page, id=page) for page in ("README.md", "docs/production.md")]
)
def test_every_command_does_what_the_page_says(page, tmp_path):
    steps = list(steps_of((ROOT / page).read_text(encoding="utf-8")))
    assert any("pip install" in text for _, text in steps[:2]), "a page starts by installing it"
    reader = Reader(tmp_path)
    for step in steps:
        reader.follow(*step)
