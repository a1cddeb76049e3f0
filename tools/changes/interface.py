"""Print a package's interface as JSON, read by griffe. Usage: FOLDER DEPTH

Each dotted name has its parameters if it is a function, and else null.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any, Iterator

import griffe


def interface(package: Path, depth: int) -> dict[str, list[str] | None]:
    found: dict[str, list[str] | None] = {}
    for file in sorted(package.rglob("*.py")):
        parts = [*file.relative_to(package.parent).with_suffix("").parts]
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        if len(parts) <= depth:
            name = ".".join(parts)
            module = griffe.visit(name, file, file.read_text(encoding="utf-8"))
            found.update({name: None, **dict(_members(module, f"{name}:", package.name))})
    return found


def _members(owner: Any, prefix: str, package: str) -> Iterator[tuple[str, list[str] | None]]:
    for name, member in owner.members.items():
        if member.is_alias:  # programs import what a module only imported, if it is the library's
            if member.target_path.startswith((package, ".")) and name.isidentifier():
                yield prefix + name, None
        elif member.is_function:
            stars = {"variadic positional": "*", "variadic keyword": "**"}
            yield prefix + name, [stars.get(p.kind.value, "") + p.name for p in member.parameters]
        else:
            yield prefix + name, None
            if member.is_class:
                yield from _members(member, f"{prefix}{name}.", package)


if __name__ == "__main__":
    print(json.dumps(interface(Path(sys.argv[1]), int(sys.argv[2]))))
