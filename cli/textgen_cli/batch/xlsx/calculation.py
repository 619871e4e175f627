"""Whether the results saved with a workbook's formulas can be trusted."""

import re
import zipfile
from pathlib import Path

# Read from the XML, because openpyxl takes this to be set wherever it is not stated.
_TO_BE_CALCULATED = re.compile(rb"""<(?:\w+:)?calcPr\s[^>]*\bfullCalcOnLoad=["'](?:1|true)["']""")
_PART = "xl/workbook.xml"


def is_pending(path: Path) -> bool:
    """A library that cannot calculate saves 0 for every result, and asks the spreadsheet to calculate on opening."""
    with zipfile.ZipFile(path) as archive:
        return _PART in archive.namelist() and bool(_TO_BE_CALCULATED.search(archive.read(_PART)))
