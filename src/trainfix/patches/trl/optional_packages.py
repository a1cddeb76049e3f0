from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any, Iterator

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name

CHECKS, ASK = "trl.import_utils", "_is_package_available"

patch = Patch(
    "trl-optional-packages",
    summary="With transformers 5.3 and later, TRL imports optional packages that are not installed",
    symptoms=[CRASH],
    cause="TRL asks a private function of transformers whether a package is there. That now "
    "answers with a pair, which always counts as true.",
    fix="Gives TRL the first of the pair.",
    affects=releases("trl", since="0.11", fixed="0.29") & releases("transformers", since="5.3"),
    meets=common("importing TRL's trainers"),
    default_since="0.4.0",
    traceback=Traceback(through="trl/|llm_blender"),
    errors=[
        f"No module named '{package}'" for package in ("llm_blender", "mergekit", "vllm_ascend")
    ],
    fingerprint=Fingerprint(
        f"{CHECKS}:is_deepspeed_available", digests=["05f67b83ed67", "d953095ba1f4"]
    ),
)


@patch.setup(CHECKS)
def answer_yes_or_no(checks: ModuleType) -> Iterator[None]:
    known = vars(checks)
    original = known[ASK]

    def ask(pkg_name: str, return_version: bool = False) -> Any:
        answer = original(pkg_name, return_version)
        return answer if return_version else _plain(answer)

    asked_at_import = {name: value for name, value in known.items() if name.endswith("_available")}
    with contextlib.ExitStack() as overrides:
        for name, answer in {**asked_at_import, ASK: ask}.items():
            overrides.enter_context(override_name(known, name, _plain(answer)))
        yield


def _plain(answer: Any) -> Any:
    if not isinstance(answer, tuple):
        return answer
    return answer[0] or _No()


class _No:
    """Older releases ask at import, and only a job that reads the answer meets the bug."""

    def __bool__(self) -> bool:
        patch.trigger()
        return False
