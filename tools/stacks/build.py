"""Build a stack, and single releases to lay over one."""

import shutil
import sys

from . import cache, native
from .declaration import declared

# DeepSpeed ships only source. Its setup.py needs no torch from 0.8 on, and an old one before.
OLD_DEEPSPEED_BUILDER = "torch-1.11"
FIRST_TORCHLESS_DEEPSPEED = (0, 8)
NEEDS_TORCH_AGAIN = {"0.11.0", "0.13.0"}
# The setup.py of DeepSpeed 0.3.1 to 0.3.3 splits torch.version.cuda, None on a CPU build.
CUDA_VERSION_STANDIN = native.STANDINS / "cuda_version"


def stack(name):
    """The folder of the named stack, built if need be."""
    declaration = declared(name)
    return cache.ensure(name, repr(declaration), lambda folder: _build(declaration, folder))


def _build(declaration, folder):
    if not declaration.conda:
        cache.call(sys.executable, "-m", "venv", folder)
    elif shutil.which("micromamba"):
        options = ["--yes", "--override-channels", "--channel", "conda-forge", "--prefix", folder]
        cache.call("micromamba", "create", *options, *declaration.conda)
    else:
        raise cache.BuildError(f"the stack {declaration.name} needs micromamba on PATH")
    for requirements in declaration.pip:
        cache.call(folder / "bin/python", "-m", "pip", "install", *requirements)
    for pin in declaration.native:
        native.install(pin, folder)


def overlay(stack_name, pin):
    """A folder holding the release `pin` (name==version) alone, to put on PYTHONPATH."""
    package, exact, version = pin.partition("==")
    if not exact:
        raise cache.BuildError(f"{pin!r} is not an exact pin such as deepspeed==0.18.2")
    if package == "deepspeed":  # pure Python once built, so every stack shares it
        entry = f"overlays/{package}-{version}"
        return cache.ensure(entry, pin, lambda folder: _build_deepspeed(pin, version, folder))
    python = stack(stack_name) / "bin/python"
    entry = f"overlays/{stack_name}/{package}-{version}"
    if package in native.BUILDERS:
        recipe = f"{pin} on {declared(stack_name)!r}"
        return cache.ensure(entry, recipe, lambda to: native.install(pin, stack(stack_name), to))
    return cache.ensure(entry, pin, lambda folder: _install_alone(python, folder, pin))


def _build_deepspeed(pin, version, folder):
    series = tuple(map(int, version.split(".")[:2]))
    needs_torch = series < FIRST_TORCHLESS_DEEPSPEED or version in NEEDS_TORCH_AGAIN
    builder = OLD_DEEPSPEED_BUILDER if needs_torch else "deepspeed-builder"
    env = {"DS_BUILD_OPS": "0"}
    if series == (0, 3):
        env["PYTHONPATH"] = str(CUDA_VERSION_STANDIN)
    _install_alone(stack(builder) / "bin/python", folder, "--no-build-isolation", pin, env=env)


def _install_alone(python, folder, *arguments, env=None):
    cache.call(python, "-m", "pip", "install", "--no-deps", "--target", folder, *arguments, env=env)
