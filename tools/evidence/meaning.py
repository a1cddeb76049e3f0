"""What of a source file executes: not its comments, layout, annotations or prose."""

from __future__ import annotations

import ast
import functools
import hashlib
from pathlib import Path
from typing import AbstractSet, Iterator, NamedTuple

# A declaration's fields that no run of its reproducer depends on. `errors` is read by the judge.
UNREAD_FIELDS = {
    *("summary", "symptoms", "cause", "fix", "links", "unpatched", "limits"),
    *("default", "default_since", "fingerprint", "meets", "shows_as", "traceback"),
}
DECLARATIONS = {"Patch", "Table", "table_of"}
ROWS = {"Attribute", "Imported", "Keyword", "Module", "Name", "Override", "Required"}


class Meaning(NamedTuple):
    code: str  # a digest of all but the texts
    texts: dict[str, str]  # the module's string constants, which may be prose that fields share
    names: frozenset[str]  # those that the code reads

    def text(self, used: AbstractSet[str]) -> str:
        return f"{self.code} {sorted(item for item in self.texts.items() if item[0] in used)!a}"


def of(path: Path) -> Meaning:
    source = path.read_bytes()
    if path.suffix != ".py":
        return Meaning(hashlib.sha256(source).hexdigest(), {}, frozenset())
    return _of_python(source)


def executing(source: bytes) -> ast.Module:
    tree = ast.parse(source)
    _Stripper().visit(tree)
    return tree


@functools.cache
def _of_python(source: bytes) -> Meaning:
    texts, statements = {}, []
    for statement in executing(source).body:
        text = getattr(getattr(statement, "value", None), "value", None)
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        if isinstance(text, str) and len(targets) == 1 and isinstance(targets[0], ast.Name):
            texts[targets[0].id] = text
        else:
            statements.append(statement)
    nodes = [node for statement in statements for node in ast.walk(statement)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.alias) and node.asname}
    digest = hashlib.sha256(" ".join(_words(statements)).encode()).hexdigest()
    return Meaning(digest, texts, frozenset(names))


class _Stripper(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        called = getattr(node.func, "id", None)
        unread = UNREAD_FIELDS if called in DECLARATIONS else {"advice"} if called in ROWS else ()
        node.keywords = [keyword for keyword in node.keywords if keyword.arg not in unread]
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST:
        if isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING":
            node.body = []
        return self.generic_visit(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        # The unread fields take their words from `bug`, which every proof rests on in any case.
        return None if node.module in ("typing", "trainfix.core.bug") else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.annotation = ast.Constant(None)
        return self.generic_visit(node)


def _words(node: object) -> Iterator[str]:
    """Like `ast.dump`, but the same on every Python: later ones add fields that are empty."""
    if isinstance(node, ast.Constant):
        yield ascii(node.value)
    elif isinstance(node, ast.AST):
        yield f"{type(node).__name__}("
        for name, value in ast.iter_fields(node):
            is_ordinary_import = name == "is_lazy" and not value  # a field since Python 3.15
            words = [] if is_ordinary_import else list(_words(value))
            yield from [f"{name}=", *words] if words else []
        yield ")"
    elif isinstance(node, list):
        for item in node:
            yield from ["None"] if item is None else _words(item)
    elif node is not None:
        yield str(node)
