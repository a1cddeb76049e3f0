"""Run the sitecustomize that this one hides, then apply the patches.

Any Python that a job starts may load this file, even 2.7 or one without trainfix. So it has no
annotations and no f-strings, and it imports trainfix last.
"""

import os
import sys

# DeepSpeed's multi-node launcher drops TRAINFIX_*, but forwards every name that starts PYTHON.
CARRIER = "PYTHON_TRAINFIX_VARIABLES"
# Dropped along with them. Where it is present, a missing variable was unset on purpose.
NOTHING_DROPPED = "_TRAINFIX_CARRIED"
THIS = sys.modules[__name__]  # Python 2 empties a module that nobody holds


def run_hidden_sitecustomize():
    folder = os.path.dirname(os.path.abspath(__file__))
    ours = [(at, one) for at, one in enumerate(sys.path) if os.path.abspath(one) == folder]
    for at, _ in reversed(ours):
        del sys.path[at]
    del sys.modules["sitecustomize"]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if str(error).replace("'", "") != "No module named sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", THIS)
        for at, entry in ours:  # some launchers build their workers' PYTHONPATH from sys.path
            sys.path.insert(at, entry)


def carry_variables():
    """In hexadecimal, which survives the quoting of every shell, pdsh and srun."""
    if CARRIER in os.environ and NOTHING_DROPPED not in os.environ:
        digits = os.environ[CARRIER].strip('"')  # DeepSpeed 0.15 quotes even where no shell reads
        carried = os.fsdecode(bytes.fromhex(digits))
        for pair in carried.split("\0"):
            name, _, value = pair.partition("=")
            os.environ[name] = value
    pairs = ["=".join(pair) for pair in os.environ.items() if pair[0].startswith("TRAINFIX_")]
    if pairs:
        os.environ[CARRIER] = os.fsencode("\0".join(sorted(pairs))).hex()
        os.environ[NOTHING_DROPPED] = "1"
    else:
        os.environ.pop(CARRIER, None)


def apply_patches():
    try:
        import trainfix._process

        if not trainfix._process.is_the_command():
            trainfix.apply()
    except Exception as error:
        if isinstance(error, ImportError) and str(error.name).startswith("trainfix"):
            return  # this Python lacks it
        if not any(kind.__name__ == "TrainfixError" for kind in type(error).__mro__):
            raise
        # Strict mode. Python would print an error raised here, and then run the script unpatched.
        sys.stderr.write("trainfix: " + str(error) + "\n")
        sys.stderr.flush()
        os._exit(1)


if __name__ == "sitecustomize":
    try:
        run_hidden_sitecustomize()
    finally:
        if sys.version_info >= (3, 7):  # noqa: UP036
            carry_variables()
            apply_patches()
