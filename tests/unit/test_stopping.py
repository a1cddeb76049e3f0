"""A row acts only where the program would stop: each kind of handler, on each Python."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import asyncio, contextlib, logging, sys, threading, traceback
from trainfix.patches._changes.stopping import would_stop
def ask():
    print("stops" if would_stop(TypeError) else "goes on")
def deep():
    ask()
ERRORS = (KeyError, TypeError)
@contextlib.contextmanager
def forgiving():
    try:
        yield
    except TypeError:
        pass
@contextlib.contextmanager
def tidy():
    try:
        yield
    except Exception:
        raise
"""
STOPS = {
    "nothing": "ask()",
    "another error": "try:\n ask()\nexcept KeyError:\n pass",
    "finally": "try:\n ask()\nfinally:\n x = 1",
    "in the handler": "try:\n 1 + ''\nexcept TypeError:\n ask()",
    "in else": "try:\n x = 1\nexcept TypeError:\n pass\nelse:\n ask()",
    "after the try": "try:\n x = 1\nexcept TypeError:\n pass\nask()",
    "defined in a try": "try:\n def f():\n  with open(__file__):\n   ask()\n"
    "except TypeError:\n pass\nf()",
    "raised again": "try:\n deep()\nexcept TypeError:\n print()\n raise",
    "turned into another": "try:\n try:\n  ask()\n except TypeError as e:\n  raise KeyError()\n"
    "except TypeError:\n pass",
    "a plain with": "with contextlib.suppress(KeyError), open(__file__):\n ask()",
    "reported": "try:\n got = deep()\nexcept Exception as e:\n got = f'{e}'",
    "logged": "try:\n deep()\nexcept Exception:\n logging.exception('failed')\n save = True",
    "an exit": "try:\n deep()\nexcept BaseException:\n sys.exit(1)",
    "some are retried": "try:\n deep()\nexcept Exception as e:\n if 'oom' not in str(e):\n  raise",
    "a thread": "t = threading.Thread(target=ask); t.start(); t.join()",
    "a generator": "def f():\n yield ask()\nlist(f())",
    "a comprehension": "[ask() for _ in [1]]",
    "raised after a loop": "try:\n deep()\nexcept Exception:\n for _ in []:\n  continue\n raise",
    "a context manager": "with tidy():\n ask()",
    "code that cannot be hashed": "f = lambda: ask()\nif sys.version_info >= (3, 8):\n"
    " f.__code__ = f.__code__.replace(co_consts=(*f.__code__.co_consts, {}))\nf()",
    "a task": "async def f():\n ask()\nasyncio.run(f())",
    "reported, in a sweep": "for _ in [1]:\n try:\n  deep()\n except Exception as e:\n  print(e)",
    "reported, and tidied": "try:\n deep()\nexcept Exception as e:\n print(e)\n log.close()",
    "saved, and an exit": "try:\n deep()\n id(1)\nexcept Exception:\n id(1)\n exit(1)",
}
GOES_ON = {
    "by name": "try:\n ask()\nexcept TypeError:\n pass",
    "further up": "try:\n deep()\nexcept (KeyError, TypeError) as e:\n print(e)",
    "by a variable": "try:\n ask()\nexcept ERRORS:\n pass",
    "by a local": "def f(kind):\n try:\n  ask()\n except kind:\n  pass\nf(TypeError)",
    "by name, and an exit": "try:\n ask()\nexcept TypeError:\n raise SystemExit(0)",
    "by name, sometimes": "try:\n ask()\nexcept TypeError as e:\n if 'x' not in str(e):\n  raise",
    "all, in silence": "try:\n deep()\nexcept Exception:\n pass",
    "bare": "try:\n deep()\nexcept:\n print('old')",
    "all, with a second way": "try:\n x = deep()\nexcept Exception as e:\n print(e)\n x = 2",
    "all, returning one": "def f():\n try:\n  return ask()\n except Exception as e:\n  print(e)\n"
    "  return 2\nf()",
    "all, calling another": "try:\n deep()\nexcept Exception as e:\n print(e)\n other()",
    "all, calling again": "try:\n deep()\nexcept Exception as e:\n if 'x' in str(e):\n  deep()\n"
    " else:\n  raise",
    "all, then the next": "for f in [deep]:\n try:\n  f()\n  break\n except Exception as e:\n"
    "  last = e",
    "all, made later": "try:\n x = deep() or 1\nexcept Exception as e:\n print(e)\n"
    "if not x:\n x = int()",
    "all, returned later": "def f():\n try:\n  return ask()\n except Exception as e:\n  print(e)\n"
    " return int()\nf()",
    "by a context manager": "with forgiving():\n ask()",
    "suppressed": "with contextlib.suppress(TypeError):\n deep()",
    "outside a with": "try:\n with open(__file__):\n  ask()\nexcept TypeError:\n pass",
    "outside a finally": "try:\n try:\n  ask()\n finally:\n  x = 1\nexcept TypeError:\n pass",
    "turned, and caught": "try:\n try:\n  ask()\n except TypeError:\n  raise KeyError()\n"
    "except KeyError:\n pass",
    "around exec": "try:\n exec('ask()')\nexcept TypeError:\n pass",
    "with no source": "exec('try:\\n ask()\\nexcept KeyError:\\n pass')",
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """Each program is the top level of a script, and one process runs them all."""
    folder = tmp_path_factory.mktemp("programs")
    programs = {**STOPS, **GOES_ON}
    for number, program in enumerate(programs.values()):
        (folder / f"{number}.py").write_text(PRELUDE + textwrap.dedent(program) + "\n")
    runner = "import runpy, sys\nfor n in sys.argv[1:]: runpy.run_path(n, run_name='__main__')"
    files = [str(folder / f"{number}.py") for number in range(len(programs))]
    done = subprocess.run([sys.executable, "-c", runner, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(programs, done.stdout.splitlines()))


@pytest.mark.parametrize("program", STOPS)
def test_it_would_stop(answers, program):
    assert answers[program] == "stops"


@pytest.mark.parametrize("program", GOES_ON)
def test_it_would_go_on(answers, program):
    assert answers[program] == "goes on"
