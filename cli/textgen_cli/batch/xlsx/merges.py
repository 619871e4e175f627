"""The cells of a sheet that are merged down a column. openpyxl does not tell of them when it streams."""

import re
import zipfile
from pathlib import Path

from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_BLOCK = 2**20
_LONGEST_TAG = 100


def last_rows(path: Path, title: str) -> dict[tuple[int, int], int]:
    """Returns the last row of each merge, by the row and the column of its first cell. All count from 1."""
    with path.open("rb") as file:
        reader = ExcelReader(file, read_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_workbook()
        part = next(relation.target for sheet, relation in reader.parser.find_sheets() if sheet.name == title)
        found, ending = set(), b""
        with zipfile.ZipFile(file).open(part) as sheet:
            while block := sheet.read(_BLOCK):
                found.update(_MERGE.findall(ending + block))
                ending = block[-_LONGEST_TAG:]
    merges = (CellRange(reference.decode()) for reference in found)
    return {(each.min_row, each.min_col): each.max_row for each in merges if each.max_row > each.min_row}
