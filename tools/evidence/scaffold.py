"""Write the files that a new patch needs, and those of its library if that is new too."""

from __future__ import annotations

import keyword
import re
from pathlib import Path
from string import Template

from tools.evidence.code import INDEX, SOURCE
from tools.stacks.declaration import EVIDENCE, ROOT, DataError
from trainfix import __version__
from trainfix.core.libraries import known_libraries
from trainfix.patches import IMPORT_NAMES

TEMPLATES = Path(__file__).with_name("templates")


def new(name: str) -> list[Path]:
    library, bug = _library_and_bug(name)
    # One declaration and one reproducer serve both of Lightning's names, each with its own record.
    names = next((names for names in IMPORT_NAMES.values() if library in names), (library,))
    library, prefix = names[0], f"{names[0]}_" if len(names) > 1 else ""
    patches, repros = (SOURCE / "trainfix" / kind / library for kind in ("patches", "repros"))
    ids = {name: f"{name}-{bug}".lower().replace("_", "-") for name in names}
    patch_id = ids[library]
    files = {
        patches / f"{bug}.py": f"{prefix}patch",
        repros / f"{bug}.py": f"{prefix}reproducer",
        **{EVIDENCE / name / f"{ids[name]}.toml": "record" for name in names},
    }
    if set(ids.values()) & set(INDEX.ids) or any(map(Path.exists, files)):
        raise DataError(f"there is a patch {patch_id} already")
    newest = "1.0"
    if library in known_libraries():
        newest = known_libraries()[library].newest
    else:
        files[patches / "_library.py"] = "library"
        files[EVIDENCE / library / "releases.toml"] = "releases"
        files.update({folder / "__init__.py": "" for folder in (patches, repros)})
    words = {"id": patch_id, "library": library, "newest": newest, "release": __version__}
    words["bug"] = bug.replace("_", "-")
    for path, template in files.items():
        text = (TEMPLATES / f"{template}.txt").read_text() if template else ""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(text).substitute(words))
    return [path.relative_to(ROOT) for path in files]


def _library_and_bug(name: str) -> tuple[str, str]:
    """A library that is new goes by its import name, up to the first dash."""
    for library in sorted(known_libraries(), key=len, reverse=True):
        if name.lower().replace("_", "-").startswith(f"{library}-".lower().replace("_", "-")):
            name = f"{library}-{name[len(library) + 1 :]}"
            break
    library, _, bug = name.partition("-")
    bug = bug.replace("-", "_")
    words = re.fullmatch(r"[A-Za-z]\w* [a-z][a-z0-9_]*", f"{library} {bug}", re.ASCII)
    if not words or any(map(keyword.iskeyword, (library, bug))):
        raise DataError(f"{name!r} is not LIBRARY-BUG in lower case, such as torch-lost-momentum")
    return library, bug
