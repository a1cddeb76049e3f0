"""Measured figures: a tool saves its rows in `evidence/results/`, and the docs show them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

import trainfix
from tools.stacks.declaration import EVIDENCE, DataError

FOLDER = EVIDENCE / "results"
VERSION = "trainfix"  # the column that says which version a row was measured with
Row = dict[str, str]


def load(table: str) -> list[Row]:
    path = FOLDER / f"{table}.json"
    if not path.exists():
        raise DataError(f"no tool has saved a table of results named {table!r}")
    rows: list[Row] = json.loads(path.read_text(encoding="utf-8"))
    return rows


def save(table: str, key: Mapping[str, str], *figures: Mapping[str, object]) -> None:
    """A row for each of `figures`, in the place of those that have the cells of `key`."""
    path = FOLDER / f"{table}.json"
    rows = [row for row in (load(table) if path.exists() else ()) if not key.items() <= row.items()]
    for cells in figures:
        texts = {column: str(value) for column, value in cells.items()}
        rows.append({**key, **texts, VERSION: trainfix.__version__})
    rows.sort(key=lambda row: [in_release_order(row[column]) for column in key])
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    draft = path.with_suffix(".draft")
    draft.write_text(f"[\n{lines}\n]\n", encoding="utf-8")
    draft.replace(path)


def as_markdown(table: str) -> str:
    rows = load(table)
    columns = list(dict.fromkeys(column for row in rows for column in row if column != VERSION))
    versions = {row[VERSION] for row in rows}
    columns += [VERSION] if len(versions) > 1 else []
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    head, *body = (markdown_row(*cells) for cells in lines)
    caption = [] if len(versions) > 1 else ["", f"Measured with trainfix {min(versions)}."]
    return "\n".join([head, "|---" * len(columns) + "|", *body, *caption])


def markdown_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def in_release_order(named: object) -> list[str | int]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", str(named))]
