"""The row of a table or a sheet that names its columns."""

from textgen_cli.batch.template import Template
from textgen_cli.console import UserError

WITHIN_ROWS = 50


def named(header: list[str]) -> list[str]:
    """Returns a name for every column up to the last that has one, and no name twice."""
    cells = [cell.strip() for cell in header]
    while cells and not cells[-1]:
        cells.pop()
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = cell
        while not name or name in names or (name != cell and name in cells):
            name = f"{name or 'column'}_{number}"
        names[name] = None
    return list(names)


def bind(file: str, header: list[str], template: Template) -> dict[str, str]:
    """Returns the column for each of the template's names, in a header that is known to have them."""
    bound = template.bind(named(header)) or {}
    for column in bound.values():
        if [cell.strip() for cell in header].count(column) > 1:
            raise UserError(f"{file} has two columns named {column}: rename one")
    return bound


def not_found(file: str, candidates: list[list[str]], template: Template) -> UserError:
    widest = max(candidates, key=lambda cells: sum(bool(cell.strip()) for cell in cells), default=[])
    found = f"it seems to have {', '.join(named(widest))[:300]}" if named(widest) else "it is empty"
    return UserError(
        f"{file} has no header with {' and '.join(template.names)}; {found}. "
        "Name its columns in --template, as in 'Review: {review}'"
    )
