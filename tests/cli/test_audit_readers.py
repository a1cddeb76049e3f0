"""What each of `trainfix audit`'s readers finds, and what it names as not audited."""

import json

import pytest

from tests.cli.support import SAMPLES, ZERO2, assert_refused, findings, in_process, trainfix
from trainfix.audit import files, sources

POETRY = "[tool.poetry.dependencies]\n"
SETUP = "from setuptools import setup\n"
PROJECT = "[project]\nname = 'ours'\n"
READ = {
    "[dependency-groups]\na = ['trl==1', {include-group = 'b'}]\nb = ['peft']": "trl==1 peft",
    POETRY + "a = '^0.18.2'\nb = '^2.1'\nc = '^0.0'": "a<0.19,>=0.18.2 b<3,>=2.1 c<0.1,>=0.0",
    POETRY + "a = '~1.2.3'\nb = '~1'\nc = '1.*'\nd = '*'": "a<1.3,>=1.2.3 b<2,>=1 c==1.* d",
    POETRY + "a = '>= 1 <2 || 3'\nb = [{version = '1'}, {version = '2'}]": "a<2,>=1 a==3 b==1 b==2",
    POETRY + "trl = {git = 'https://example.com/fork', tag = 'v0.9'}": "trl==0.9",
    "[tool.poetry.dev-dependencies]\ntrl = '1'": "trl==1",
    PROJECT + "dependencies = ['trl (==1)', 'ours[more]']": "trl==1",
    "[tool.pdm.dev-dependencies]\na = ['-e file:///${PROJECT_ROOT}/x#egg=trl', 'b']": "trl b",
    "[tool.uv]\ndev-dependencies = ['a==2']\noverride-dependencies = ['a<2']": "a a<2",
    "[tool.uv]\nconstraint-dependencies = ['a==1']": "a==1",
    "[tool.hatch.envs.x]\nextra-dependencies = ['a==1']": "a==1",
    "[envs.x.overrides]\nmatrix.v.dependencies = [{value = 'a==1', if = ['1']}]": "a==1",
    "[tool.pixi.dependencies]\npytorch = {version = '2.1.*', build = 'cpu*'}": "pytorch==2.1.*",
    "{name: x, dependencies: [a=1.0.0, {pip: [b==2]}]}": "a==1.0.0 b==2",
    "x: &x [b==2]\ndependencies:\n- sel(linux): a\n- pip: *x\n- pip:": "a b==2",
    "package:\n- {name: a, version: '1.10', manager: pip}": "a==1.10",
    "[options]\ninstall_requires = a==1; b==2": "a==1 b==2",
    SETUP + "r = ['a']\nr += ['b']\nr.append('c')\nsetup(tests_require=r + ['d'])": "a b c d",
    SETUP + "k = dict(name='x')\nk['extras_require'] = {'t': ['a==1']}\nsetup(**k)": "a==1",
    "FROM scratch\nRUN conda install -c x pytorch=2.1.0; uv pip install a": "pytorch==2.1.0 a",
    'FROM scratch\nENV V 1\nRUN ["sh", "-c", "pip3 install a==$V b==${W:-2}"]': "a==1 b==2",
    "from scratch\nrun <<EOF\nset -e\npip install a==1 \\\n b\nEOF\nrun pip install c": "a==1 b c",
    "FROM scratch\nRUN pip install a>=1 b[x,y]==2 # c\nRUN pip install b": "a b==2",
    "# Editable Git install with no remote (trl==1)\n-e /src\nb==2": "trl==1 b==2",
    "==========\n== CUDA ==\n==========\nCUDA Version 12\n\na==1": "a==1",
    "a\n# Name Version\nb": "a b",
    "===== \n== X == \nHello \na==1 ": "a==1",
    "```yaml\ndependencies: [a]\n```": "a",
    'Welcome\n[{"name": "a", "version": "1"}]': "a==1",
    "```\n$ pip list | sort\na 1.0\nPackage Version\nz 2.0\n```": "a==1.0 z==2.0",
    "(base) [me@login1 ~]$ pip freeze\na==1\nroot@host:/work#": "a==1",
    "dependencies:\n- a=v1\n- b (>=1,<2)": "a==v1 b>=1,<2",
    "dependencies:\n- c=2.*.*\n- d 1.2.3.*": "c==2.* d==1.2.3",
    "[build-system]\nrequires = ['trl>=1']\n" + PROJECT + "dependencies = ['trl==1']": "trl==1",
    PROJECT + "dependencies = ['a']  # not trl==1\n[[tool.other]]\nx = 1": "a",
    "[[package]]\nname = 'a'\nversion = '1'\nextras.x = ['trl (>=1)', 'peft>=1']": "a==1",
    '{"installed": [{"metadata": {"name": "a", "version": "1"}}]}': "a==1",
}
PARTLY_READ = {
    "": ("", "empty"),
    PROJECT: ("", "lists no packages"),
    PROJECT + "dynamic = ['dependencies']": ("", "dynamic"),
    PROJECT + "dependencies = ['x']\n[tool.uv.sources]\nx = {path = '../x'}": ("x", "../x"),
    "[tool.hatch.envs.x]\ndependencies = ['trl=={matrix:v}']": ("trl", "Hatch"),
    PROJECT + "dependencies = ['a']\n[tool.other]\ndependencies = ['trl']": ("a", "tool.other"),
    PROJECT + "dependencies = ['a']\n[tool.poe.tasks]\nx = 'pip install trl==1'": (
        "a",
        "trl (pins:5)",
    ),
    PROJECT + "dependencies = ['a']\noptional_dependencies.x = ['trl']": ("a", "no such key"),
    PROJECT + "dependencies = ['a']\n[tool.uv.sources]\na.workspace = true": ("a", "uv.lock"),
    "dependencies: [a]\npip: ['trl>=1']": ("a", "trl (pins:2)"),
    "[options]\ninstall_requires = a\n[extras]\nx = trl==1": ("a", "trl (pins:4)"),
    SETUP + "r = s = ['a']\ns.append('trl==1')\nsetup(install_requires=r)": ("a", "trl (pins:3)"),
    SETUP + "r = ['trl[x]>=1, <2']\nsetup(install_requires=pick(r))": ("trl>=1,<2", "never run"),
    "FROM scratch\nRUN pip install a\nCMD pip install trl==1": ("a", "trl (pins:3)"),
    "FROM scratch\nRUN pip install a --group train": ("a", "pyproject.toml"),
    "FROM scratch\nRUN cat r | xargs -n1 pip install a": ("a", "xargs"),
    "FROM scratch\nRUN pip install a && make -j install": ("a", "make -j install"),
    "FROM scratch\nRUN pip install a && cat x | bash": ("a", "bash"),
    "3:a  1.0\n--\n9:b  2.0": ("a==1.0 b==2.0", "was cut"),
    '{"trainfix": "0.1.0", "versions": {"torch": null}}': ("", "transformers"),
    "-e .[train]": (".", "[train]"),
    "git+https://example.com/fork.git@main": ("fork", "example.com/fork"),
    "trl==${NO_SUCH_VARIABLE}": ("trl", "NO_SUCH_VARIABLE is not set"),
    "--pre trl==1": ("", "a line of its own"),
    SETUP + "setup(install_requires=open('r').readlines() + ['a'])": ("a", "never run"),
    SETUP + "from x import r\nr.append('a')\nsetup(install_requires=r)": ("a", "never run"),
    "FROM example/image:1\nRUN pip install a": ("a", "example/image:1"),
    "FROM scratch\nRUN pip install -r /tmp/gone.txt": ("", "gone.txt"),
    "FROM scratch\nARG V\nRUN pip install trl==$V": ("trl", "outside this file"),
    "FROM scratch\nRUN pip install $(cat pins)": ("", "outside this file"),
    "FROM scratch\nRUN uv sync": ("", "uv sync"),
    "PyTorch version: 2.6.0+cpu\nOS version: 3\n[pip3] numpy==1.26.4\n[conda] trl 1.0 pypi": (
        "PyTorch==2.6.0+cpu numpy==1.26.4 trl==1.0",
        "leaves libraries out",
    ),
    "- `transformers` version: 4.46.3\n- PyTorch version (GPU?): 2.6.0 (True)\n"
    "- DeepSpeed version: not installed": ("transformers==4.46.3 PyTorch==2.6.0", "leaves"),
    "Name: trl\nVersion: 1.0\nSummary: x": ("trl==1.0", "leaves"),
}


def read(path):
    [(pins, gaps)] = sources.read([path], ["trl", "peft"])
    return " ".join(pin.name + pin.specifier for pin in pins if not pin.absent), gaps


def audit(*arguments):
    done = in_process("audit", "--json", *arguments)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize("content", READ, ids=range(len(READ)))
def test_read_whole(write, content):
    assert read(write(content)) == (READ[content], [])


@pytest.mark.parametrize("content", PARTLY_READ, ids=range(len(PARTLY_READ)))
def test_what_is_not_resolved_is_named_and_is_never_clean(write, content):
    pins, cause = PARTLY_READ[content]
    assert read(write(content))[0] == pins
    done = in_process("audit", "--uncovered", "pins")
    assert done.returncode == 1 and "No known bug" not in done.stdout
    assert cause in " ".join(done.stdout.partition("Not audited:")[2].split())


@pytest.mark.parametrize(
    "content",
    [
        "[tool.setuptools.dynamic]\ndependencies = {file = 'parts/r.txt'}",
        "[tool.setuptools.dynamic.optional-dependencies]\nx = {file = ['parts/r.txt']}",
        "[tool.hatch.metadata.hooks.requirements_txt]\nfiles = ['parts/r.txt']",
        "[options]\ninstall_requires = file: parts/r.txt",
        "dependencies:\n- pip:\n  - -r parts/r.txt",
        "FROM scratch\nCOPY parts/r.txt /tmp/\nRUN pip install -r /tmp/r.txt",
        "FROM scratch\nCOPY . /app\nRUN pip install --requirement=/app/parts/r.txt",
        "FROM scratch\nRUN --mount=type=bind,source=parts/r.txt,target=/r pip install -r /r",
    ],
)
def test_a_file_that_is_named_is_read(write, content):
    write("trl==1", "parts/r.txt")
    assert read(write(content)) == ("trl==1", [])


def test_a_dockerfiles_context_may_be_the_folder_above_it_that_we_are_in(write, monkeypatch):
    write("trl==1", "job/r.txt")
    write("trl==2", "other/r.txt")
    write("FROM scratch\nCOPY r.txt .\nRUN pip install -r r.txt", "job/docker/Dockerfile")
    monkeypatch.chdir("job")
    assert read("docker/Dockerfile") == ("trl==1", [])
    monkeypatch.chdir("../other")
    pins, [gap] = read("../job/docker/Dockerfile")
    assert (pins, gap.name) == ("", "r.txt")


def test_a_setup_py_brings_the_setup_cfg_beside_it(write):
    write("[options.extras_require]\nx = trl==1", "setup.cfg")
    assert read(write(SETUP + "setup(install_requires=['a'])", "setup.py")) == ("a trl==1", [])


def test_a_python_with_no_library_is_not_called_clean():
    text = trainfix("audit").stdout
    assert "No known bug" not in text and "the job's Python?" in text


def test_a_setup_py_is_never_run(write, tmp_path):
    files.read(write(SETUP + "open('ran', 'w')\nsetup(install_requires=['a'])", "setup.py"))
    assert not (tmp_path / "ran").exists()


def test_variables_are_expanded_as_by_pip_and_a_token_is_not_shown(write, monkeypatch):
    monkeypatch.setenv("VERSION", "0.3.10")
    monkeypatch.setenv("TOKEN", "hunter2")
    pins = write("deepspeed==${VERSION}\ngit+https://${TOKEN}@example.com/fork")
    done = in_process("audit", "--json", pins)
    assert findings(done)[ZERO2]["verdict"] == "affected" and "hunter2" not in done.stdout


@pytest.mark.parametrize(
    "content",
    [
        PROJECT + "dependencies = ['deepspeed']\noptional-dependencies.x = ['deepspeed==0.20.3']",
        "[dependency-groups]\nold = ['deepspeed<0.4']\nnew = ['deepspeed==0.20.3']",
        "FROM scratch\nRUN pip install deepspeed==0.20.3\nRUN pip install 'deepspeed<0.4'",
    ],
)
def test_one_groups_pin_does_not_vouch_for_another(write, content):
    found = findings(in_process("audit", "--json", write(content)))
    assert found[ZERO2]["verdict"] == "may-be-affected"


@pytest.mark.parametrize(
    ("line", "brought"),
    [
        ("transformers[deepspeed]==4.46.3", ["accelerate", "deepspeed", "torch"]),
        ("anything[DeepSpeed]==1", ["deepspeed", "torch"]),
        ("peft==0.13.2", ["accelerate", "torch", "transformers"]),
        ("torchvision==0.21.0", ["torch"]),
    ],
)
def test_a_library_that_is_brought_in_counts_as_unpinned(write, line, brought):
    code, found = audit(write(line))
    assert (code, found["unlisted"]) == (1, brought)
    assert [pin["name"] for pin in found["unpinned"]] == brought
    assert (ZERO2 in [finding["id"] for finding in found["findings"]]) == ("deepspeed" in brought)


def test_its_own_report_gives_the_same_findings(write):
    first = in_process("audit", "--json", SAMPLES / "requirements.txt")
    again = in_process("audit", "--json", write(first.stdout))
    assert list(findings(again)) == list(findings(first))


@pytest.mark.parametrize(("version", "code"), [("1.0", 1), ("2.0", 0)])
def test_with_no_file_it_audits_this_python(toy, version, code):
    toy.install_toylib(version)
    done = toy.trainfix("audit")
    assert (done.returncode, "toylib-wrong-mean" in done.stdout) == (code, bool(code))
    status = toy.write("status.json", toy.trainfix("status", "--json").stdout)
    assert toy.trainfix("audit", status).stdout == done.stdout


CARD = """---
datasets:
- ours
---
# run
FROM the start, `pip install transformers`:
- torch 1.0
### Framework versions

- PEFT 0.13.2
- TRL: 0.17.0
- Pytorch 2.6.0+cu124

## Citations
- Deepspeed 2020
"""


def test_a_model_card_gives_the_versions_of_its_own_section(write):
    pins, gaps = files.read(write(CARD, "README.md"))
    assert list(map(str, pins)) == ["peft==0.13.2", "trl==0.17.0", "pytorch==2.6.0+cu124"]
    assert pins[-1].package == "torch" and len(gaps) == 1


def test_a_runs_folder_is_read_by_its_latest_record_or_else_its_card(tmp_path):
    def torch():
        (reading,) = sources.read([str(tmp_path)], ["torch"])
        return [pin.version for pin in reading.pins if pin.package == "torch"]

    (tmp_path / "README.md").write_text("# A project\n")
    assert_refused(in_process("audit", tmp_path), "no model card that lists versions")
    (tmp_path / "README.md").write_text(CARD)
    assert torch() == ["2.6.0+cu124"]
    for step, version in (("9", "2.4.0"), ("10", "2.5.1"), ("best", "1.0")):
        (tmp_path / f"checkpoint-{step}").mkdir()
        record = {"trainfix": "0.6.0", "versions": {"torch": version}}
        (tmp_path / f"checkpoint-{step}/trainfix.json").write_text(json.dumps(record))
    assert torch() == ["2.5.1"]


def test_running_out_of_memory_is_no_finding(write, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(sources, "read", exhausted)
    assert_refused(in_process("audit", write("torch==2.6.0")), "out of memory")
