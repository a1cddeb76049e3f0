"""Run the sitecustomize that this one hides, then apply the patches.

Any Python that a job starts may load this file, even 2.7 or one without trainfix. So it has no
annotations and no f-strings, and it imports trainfix last.
"""

import os
import sys
import time

# DeepSpeed's multi-node launcher drops TRAINFIX_*, but forwards every name that starts PYTHON.
# It also exports .deepspeed_env, where accelerate leaves the whole environment of every launch.
# So the name ends in the time, and an earlier launch's copy cannot replace this one's.
CARRIER = "PYTHON_TRAINFIX_VARIABLES"
# Dropped along with them. Where it names the newest copy, a missing variable was unset on purpose.
NOTHING_DROPPED = "_TRAINFIX_CARRIED"
FOLDER = os.path.dirname(os.path.abspath(__file__))
THIS = sys.modules[__name__]  # Python 2 empties a module that nobody holds


def run_hidden_sitecustomize():
    ours = [(at, entry) for at, entry in enumerate(sys.path) if os.path.abspath(entry) == FOLDER]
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


def time_of(carrier):
    digits = carrier[len(CARRIER) + 1 :]
    return int(digits) if digits.isdecimal() else 0


def take_variables_of(carrier):
    digits = os.environ.pop(carrier).strip('"')  # DeepSpeed 0.15 quotes even where no shell reads
    try:
        pairs = os.fsdecode(bytes.fromhex(digits)).split("\0")
    except ValueError:
        sys.stderr.write("trainfix: " + carrier + " is damaged, and is ignored\n")
        return {}
    return dict(pair.split("=", 1) for pair in pairs if "=" in pair)


def carry_variables():
    """In hexadecimal, which survives the quoting of every shell, pdsh and srun."""
    carriers = sorted((name for name in os.environ if name.startswith(CARRIER)), key=time_of)
    copies = [take_variables_of(carrier) for carrier in carriers]
    if copies and os.environ.get(NOTHING_DROPPED) != carriers[-1]:
        for earlier in copies[:-1]:
            for name, value in earlier.items():
                if os.environ.get(name, "").strip('"') == value:
                    os.environ.pop(name, None)
        os.environ.update(copies[-1])
    pairs = ["=".join(pair) for pair in os.environ.items() if pair[0].startswith("TRAINFIX_")]
    carrier = (
        CARRIER + "_" + str(max([time.time_ns()] + [time_of(carrier) + 1 for carrier in carriers]))
    )
    os.environ[carrier] = os.fsencode("\0".join(sorted(pairs)) or "\0").hex()
    os.environ[NOTHING_DROPPED] = carrier


def import_trainfix():
    """The mark keeps a bad variable from raising here: this process may be pip."""
    vars(sys)["_trainfix_starting_up"] = True
    try:
        import trainfix._process
    finally:
        del vars(sys)["_trainfix_starting_up"]
    return trainfix


def apply_patches():
    try:
        trainfix = import_trainfix()
        if trainfix._process.is_the_command():
            return
        if hasattr(trainfix, "_apply_from_outside"):
            trainfix._apply_from_outside(under_run=FOLDER in os.environ.get("PYTHONPATH", ""))
        else:  # a job's other Python, with an older trainfix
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
