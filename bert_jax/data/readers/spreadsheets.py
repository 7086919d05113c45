"""Excel workbooks, read by calamine. A cell gives the text that it would have in a CSV file."""

import datetime
import itertools
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree

from bert_jax.data.readers.context import ReadContext
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.fields import match_field, plain_name
from bert_jax.data.readers.grid import ERROR_CELLS, UNCALCULATED, Grid
from bert_jax.data.readers.header import ROWS_SAMPLED, Row, find_header, known_names
from bert_jax.data.readers.streams import Content

# A sheet is held in memory whole, as a rectangle.
MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 20_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
# calamine gives an empty cell both for an error and for a formula that was never calculated.
_ERROR_CELL = re.compile(rb"""<(?:\w+:)?c ([^>]*\bt=["']e["'][^>]*)(?<!/)>(.*?)</(?:\w+:)?c>""", re.DOTALL)
_BARE_FORMULA = re.compile(
    rb'<(?:\w+:)?c ((?![^>]*\bt="(?:str|e)")[^>]*)(?<!/)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</(?:\w+:)?f>)'
    rb"\s*(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></(?:\w+:)?v>)?\s*</(?:\w+:)?c>"
)
_PLACE = re.compile(rb"""\br=["']([A-Z]+)(\d+)""")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell ref=["']([A-Z]+)(\d+):([A-Z]+)(\d+)""")
_NOTES_NAME = re.compile(
    r"\d*(readme|about|info|notes?$|instructions?$|guide|legend|cover|codebook|datadictionary|licen[cs]e"
    r"|liesmich|hinweise|lisezmoi|l[eé]ame)"
)
_NOTES_ROWS = 30
_AS_CSV = "Save the sheet as CSV, which may have any size."


def read_grid(context: ReadContext, content: Content) -> Grid:
    import python_calamine

    with content.seekable() as file:
        _check_size(context, file)
        file.seek(0)
        try:
            sheet = _choose_sheet(context, python_calamine.CalamineWorkbook.from_filelike(file))
        except python_calamine.CalamineError as error:
            raise context.refusal(f"cannot be read as a workbook ({error}). Save it again.") from error
        markup = b"" if under_earlier_rules() else _markup(file, sheet.name)
    rows, ahead = itertools.tee(_rows(sheet, markup))
    filled = (Row(n, n, [cell.strip() for cell in cells]) for n, cells in ahead if any(map(str.strip, cells)))
    header = find_header(context, list(itertools.islice(filled, ROWS_SAMPLED)), "row")
    below = ((number, cells if any(cells) else []) for number, cells in rows if number > header.end)
    return Grid(f"the sheet `{sheet.name}`", "row", header, below)


def _markup(file: IO[bytes], sheet: str) -> bytes:
    """The sheet's XML, found as calamine finds it."""
    with zipfile.ZipFile(file) as archive:
        parts = {name.casefold(): name for name in archive.namelist()}
        book, links = (
            ElementTree.fromstring(archive.read(parts[name]))
            for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
        )
        entry = next(x for x in book.iterfind(".//{*}sheet") if x.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(x.attrib["Target"] for x in links if x.get("Id") == link)
        return archive.read(parts["xl/" + target.casefold().lstrip("/").removeprefix("xl/")])


def _rows(sheet: Any, markup: bytes) -> Iterator[tuple[int, list[str]]]:
    """Each with its number. A cell that is merged over several rows gives its value to each of them."""
    values, (top, left) = sheet.to_python(), sheet.start or (0, 0)

    def place(letters: bytes, digits: bytes) -> tuple[int, int]:
        return int(digits) - 1 - top, _column_number(letters) - 1 - left

    def is_inside(row: int, column: int) -> bool:
        return 0 <= row < len(values) and 0 <= column < len(values[row])

    for attributes, error in _errors(markup):
        if (found := _PLACE.search(attributes)) and is_inside(*(at := place(*found.groups()))):
            values[at[0]][at[1]] = error
    has_own_values = [any(value != "" for value in row) for row in values]
    for merged in _MERGED.finditer(markup):
        (first, column), (last, _) = place(merged[1], merged[2]), place(merged[3], merged[4])
        # A row with nothing of its own only makes the one above it taller.
        for row in range(first + 1, min(last + 1, len(values))) if is_inside(first, column) else ():
            values[row][column] = values[first][column] if has_own_values[row] else ""
    return ((number, list(map(_as_text, row))) for number, row in enumerate(values, top + 1))


def _errors(markup: bytes) -> Iterator[tuple[bytes, str]]:
    """The attributes of each cell that has no proper value, and what stands for it."""
    for cell in _ERROR_CELL.finditer(markup):
        yield cell[1], next((error for error in ERROR_CELLS if f">{error}<".encode() in cell[2]), "#ERROR!")
    yield from ((cell[1], UNCALCULATED) for cell in _BARE_FORMULA.finditer(markup))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _check_size(context: ReadContext, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        parts = [entry for entry in archive.infolist() if entry.filename.endswith(".xml")]
        if (size := sum(entry.file_size for entry in parts)) > MAX_UNPACKED_BYTES:
            limit = MAX_UNPACKED_BYTES // 10**6
            raise context.refusal(f"unpacks to {size / 1e6:,.0f} MB, past the limit of {limit} MB. {_AS_CSV}")
        for entry in (entry for entry in parts if "worksheets/" in entry.filename):
            last_row, columns = b"0", set()
            for cell in _FILLED_CELL.finditer(archive.read(entry)):
                columns.add(cell[1])
                last_row = cell[2]
            last = max(columns, key=lambda letters: (len(letters), letters), default=b"")
            if _column_number(last) * int(last_row) > MAX_CELLS:
                raise context.refusal(
                    f"has a sheet that reaches to {(last + last_row).decode()}, past the limit of "
                    f"{MAX_CELLS:,} cells. Delete any stray cells. {_AS_CSV}"
                )


def _choose_sheet(context: ReadContext, book: Any) -> Any:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if (wanted := context.config.sheet) is not None:
        found = [sheet.name for sheet in sheets if sheet.name.strip().casefold() == wanted.strip().casefold()]
        problem, choices = f"has no sheet `{wanted}`", [sheet.name for sheet in sheets]
    else:
        found = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if len(found) > 1:
            found = [name for name in found if book.get_sheet_by_name(name).start] or found[:1]
        if len(found) > 1 and (table := _only_table(context, list(map(book.get_sheet_by_name, found)))):
            others = "`, `".join(name for name in found if name != table)
            context.warn(f"has notes in `{others}`, so only `{table}` is read. For another, set text.sheet.")
            found = [table]
        problem, choices = f"has {len(found)} sheets that hold data", found
    if len(found) != 1:
        raise context.refusal(f"{problem}. Set text.sheet to one of: {', '.join(f'`{x}`' for x in choices)}.")
    return book.get_sheet_by_name(found[0])


def _only_table(context: ReadContext, sheets: list[Any]) -> str | None:
    """The name of the one sheet beside which all others are notes, by their names or by their shape."""
    tops = {
        sheet.name: [
            [text for x in row if (text := _as_text(x))] for row in sheet.to_python(nrows=_NOTES_ROWS)
        ]
        for sheet in sheets
    }
    widths = {name: max(map(len, rows), default=0) for name, rows in tops.items()}

    def is_notes(sheet: Any) -> bool:
        first = next(filter(None, tops[sheet.name]), [])
        if match_field(context, first) or any(first in rows for x, rows in tops.items() if x != sheet.name):
            return False  # It has a column of texts, or another sheet's header.
        is_short_list = widths[sheet.name] == 1 < max(widths.values()) and sheet.height <= _NOTES_ROWS
        is_named = _NOTES_NAME.match(plain_name(sheet.name))
        return bool(is_named) or (is_short_list and not known_names(context, first))

    tables = [sheet.name for sheet in sheets if not is_notes(sheet)]
    return tables[0] if len(tables) == 1 else None


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)
