"""Would an error that is raised here end the program? A row acts only if so.

Python cannot resume after an exception, so this reads the handlers that are on the stack.
"""

from __future__ import annotations

import dis
import sys
import weakref
from types import CodeType, FrameType
from typing import Any, Callable, Collection, TypeVar

# These call a whole program, test or worker, and pass its failure on by other means than `raise`.
RUNNERS = {
    ("threading", "run"),
    ("multiprocessing.process", "run"),
    ("multiprocess.process", "run"),
    ("torch.utils.data._utils.worker", "_worker_loop"),
    ("torch.nn.parallel.parallel_apply", "_worker"),
    ("_pytest.python", "pytest_pyfunc_call"),
    ("_pytest.python", "importtestmodule"),
    ("_pytest.fixtures", "call_fixture_func"),
    ("unittest.case", "run"),
    ("ray._private.worker", "main_loop"),
    ("multiprocessing.pool", "worker"),
    ("multiprocess.pool", "worker"),
    ("asyncio.events", "_run"),
    ("hydra.core.utils", "run_job"),
    ("IPython.core.interactiveshell", "run_code"),
    ("trainfix.repros.changes", "_failure_of"),
}
_PASSING = ("importlib._bootstrap", "_frozen_importlib")
_DELEGATING = ("__getattr__", "__getattribute__")
_LOOK_UPS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_T = TypeVar("_T")
TRY, WITH = "try", "with"


def would_stop(
    error: type[BaseException], frame: FrameType | None = None, callers: Collection[str] = ()
) -> bool:
    """frame: where it would be raised; by default in the caller.

    callers: if one of these packages made the call, the handlers outside them do not count.
    """
    raised: type[BaseException] | None = error  # None once it is turned into an unknown one
    frame = frame or sys._getframe(1)
    is_theirs = None
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package != "trainfix":
            if is_theirs and package not in callers:
                break
            is_theirs = package in callers if is_theirs is None else is_theirs
        if (module, frame.f_code.co_name) in RUNNERS or module.startswith("trainfix.repros.kit."):
            break
        blocks = _blocks_around(frame.f_code, frame.f_lasti)
        if blocks and not module.startswith(_PASSING):
            from trainfix.patches._changes.handlers import Fate, fate_in

            fate, raised = fate_in(frame, raised, has_try=TRY in blocks)
            if fate is not Fate.PASSED_ON:
                return fate is Fate.REPORTED
        if _is_the_program(frame):
            break
        frame = frame.f_back
    return True


def stopping_look_up(
    name: str, frame: FrameType | None, callers: Collection[str] = ()
) -> type[Exception] | None:
    """The error with which the program would stop, if `frame` is looking a missing name up.

    `hasattr` and `getattr` ask through a call, and so get None.
    """
    first = frame
    while frame is not None and frame.f_code.co_name in _DELEGATING:
        frame = frame.f_back
    if frame is None or name not in frame.f_code.co_names:
        return None
    operation, operand = _instruction_at(frame.f_code, frame.f_lasti)
    if operation not in _LOOK_UPS or operand != name:
        return None
    error = ImportError if operation == "IMPORT_FROM" else AttributeError
    # A `__getattr__` on the way may catch the error, and ask another object.
    start = first if error is AttributeError else frame
    return error if would_stop(error, start, callers) else None


def is_traced() -> bool:
    """torch.compile cannot read frames. Where a look-up fails it runs the code, which asks anew."""
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return bool(getattr(compiler, "is_dynamo_compiling", bool)())


def _is_the_program(frame: FrameType) -> bool:
    """A script's top level, or a notebook's cell. Above it are only debuggers and kernels."""
    is_top = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"
    return is_top and (frame.f_back is None or frame.f_back.f_globals is not frame.f_globals)


def _remembered(read: Callable[[CodeType, int], _T]) -> Callable[[CodeType, int], _T]:
    """By identity: hashing code is slow, and fails for what torch.compile has rewritten."""
    known: dict[tuple[int, int], tuple[_T, object]] = {}

    def remembering(code: CodeType, offset: int) -> _T:
        key = id(code), offset
        if key not in known:
            known[key] = read(code, offset), weakref.ref(code, lambda _: known.pop(key, None))
        return known[key][0]

    return remembering


@_remembered
def _instruction_at(code: CodeType, offset: int) -> tuple[str, Any]:
    """Before Python 3.11, a frame stands at the prefix of an instruction that has one."""
    instructions = list(dis.get_instructions(code))
    at = max(index for index, found in enumerate(instructions) if found.offset <= offset)
    found = next(found for found in instructions[at:] if found.opname != "EXTENDED_ARG")
    return found.opname, found.argval


@_remembered
def _blocks_around(code: CodeType, offset: int) -> frozenset[str]:
    """From the bytecode, so that the source is parsed only for frames that have a handler."""
    bytecode: Any = dis.Bytecode(code)
    if not hasattr(bytecode, "exception_entries"):  # before Python 3.11
        return frozenset(
            WITH if found.opname.endswith("WITH") else TRY
            for found in bytecode
            if found.opname in ("SETUP_EXCEPT", "SETUP_FINALLY", "SETUP_WITH", "SETUP_ASYNC_WITH")
            and found.offset < offset < found.argval
        )
    blocks, seen = set(), set()
    while offset not in seen:
        seen.add(offset)
        for entry in bytecode.exception_entries:
            if entry.start <= offset < entry.end:
                offset = entry.target
                if _instruction_at(code, offset)[0] == "PUSH_EXC_INFO":
                    is_with = _instruction_at(code, offset + 2)[0] == "WITH_EXCEPT_START"
                    blocks.add(WITH if is_with else TRY)
                break
    return frozenset(blocks)
