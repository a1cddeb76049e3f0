from __future__ import annotations

import os
import sys
import threading
from typing import Any

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches import _weights_only
from trainfix.patches._overrides import override_name
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._package import Package, for_each_package

PATHS = ("PosixPath", "PurePosixPath", "PureWindowsPath", "WindowsPath")
# Building one of these runs no code that the file chooses.
PLAIN_DATA = {
    "argparse": ("Namespace",),
    "builtins": ("bool", "dict", "float", "frozenset", "int", "list", "range", "slice", "str"),
    "collections": ("defaultdict",),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "omegaconf.base": ("ContainerMetadata", "Metadata"),
    "omegaconf.dictconfig": ("DictConfig",),
    "omegaconf.listconfig": ("ListConfig",),
    "omegaconf.nodes": ("AnyNode", "BooleanNode", "FloatNode", "IntegerNode", "StringNode"),
    "pathlib": PATHS,
    "types": ("SimpleNamespace",),
    "typing": ("Any",),
}
NUMPY_TYPE_CODES = "?bBhHiIlLqQefdFDSU"  # no objects, and no records, which may hold them
FORCED = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"

_call = threading.local()
_LOADERS = {
    "lightning": "lightning/fabric|lightning/pytorch",
    "pytorch_lightning": "lightning_fabric|lightning_lite|pytorch_lightning",
}
_PLAIN_DATA = (
    r"(argparse|collections|datetime|decimal|numpy|omegaconf|pathlib|types|typing)\."
    r"|(builtins\.)?(bool|dict|float|frozenset|int|list|range|slice|str)$"
)


@for_each_package
def declare(package: Package) -> Patch:
    load = f"{package.fabric}.utilities.cloud_io:_load"
    before = package.releases(fixed="2.4")
    again = releases(package.library, since="2.6", open_through=NEWEST)
    patch = Patch(
        package.patch_id("resume-weights-only"),
        summary="A checkpoint does not load if a hyperparameter is a path, an array or a config",
        symptoms=[CRASH],
        cause="From torch 2.6 `torch.load` refuses such classes, and these releases leave that on.",
        fix="Allows paths, namespaces, dates, NumPy's numbers and arrays, and OmegaConf's plain "
        "configs, only while Lightning reads a checkpoint. `weights_only` stays on.",
        affects=(before | again) & releases("torch", since="2.6"),
        meets=common("a resume with a config saved"),
        traceback=Traceback(
            loader=rf"({_LOADERS[package.library]})/utilities/cloud_io\.py", allows=_PLAIN_DATA
        ),
        default_since="0.4.0",
        errors=[_weights_only.REFUSAL],
        limits="Other classes, such as your own or a `torch.nn.Module`, are still refused: name "
        "them in `torch.serialization.add_safe_globals`. So is OmegaConf until the job imports it. "
        f"Sharded checkpoints are not covered. An explicit `weights_only=True`, or `{FORCED}`, "
        "keeps torch's own list: use it for a file that you do not trust.",
        fingerprint=Fingerprint(load, digests=["c38c828a45db", "f4cc0fa12d86"]),
    )
    _weights_only.allow(patch, _hyperparameters, inside=[load])

    @patch.wrap(load)
    def note_an_explicit_choice(original: Original, *args: Any, **kwargs: Any) -> Any:
        with override_name(vars(_call), "is_strict", kwargs.get("weights_only") or any(args[2:])):
            return original(*args, **kwargs)

    return patch


def _hyperparameters() -> _weights_only.Globals:
    is_forced = os.environ.get(FORCED, "").lower() in ("1", "y", "yes", "true")
    if is_forced or getattr(_call, "is_strict", False):
        return {}
    allowed = {
        f"{module}.{name}": getattr(sys.modules[module], name)
        for module, names in PLAIN_DATA.items()
        for name in names
        if hasattr(sys.modules.get(module), name)
    }
    # Python 3.13 alone saves them under this name.
    allowed.update({f"pathlib._local.{name}": allowed[f"pathlib.{name}"] for name in PATHS})
    numpy = sys.modules.get("numpy")
    if numpy is not None:
        allowed.update(_weights_only.numpy_rng_state())
        for home in ("numpy.core", "numpy._core"):
            allowed[f"{home}.multiarray.scalar"] = numpy.float64(0).__reduce__()[0]
        for dtype in map(numpy.dtype, NUMPY_TYPE_CODES):
            allowed[f"numpy.dtypes.{type(dtype).__name__}"] = type(dtype)
            allowed[f"numpy.{dtype.type.__name__}"] = dtype.type
    return allowed
