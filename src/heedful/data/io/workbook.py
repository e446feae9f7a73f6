"""Reading a sheet of an Excel or OpenDocument workbook, with the types of its cells."""

import io
import re
import zipfile
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from heedful.data.io.grid import Grid
from heedful.data.io.header import find_table
from heedful.data.io.source import describe_format
from heedful.data.io.typed_tables import convert_objects, format_cell
from heedful.data.tables.table import TEXT, Table, format_list
from heedful.errors import DataError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_COVER_ROWS = 7  # a sheet of no more rows is passed over for a later one with data
# A formula without a value. One that gave an empty string has the type "str", and is a blank.
_UNCACHED_FORMULA = re.compile(
    rb'<c (?![^>]*t="str")[^>]*?r="([A-Z]+\d+)"[^>]*>\s*<f(?:[^>]*/>|[^>]*>[^<]*</f>)\s*'
    rb"(?:<v\s*/>|<v></v>)?\s*</c>"
)
# XlsxWriter stores 0 for every formula, and asks for a calculation on loading.
_FORMULA_VALUE = re.compile(rb'<c r="([A-Z]+\d+)"[^>]*><f[^>]*>[^<]*</f><v>([^<]*)</v>')
type CellRange = tuple[tuple[int, int], tuple[int, int]]


@dataclass(frozen=True)
class Sheet:
    values: np.ndarray  # (rows, columns) of objects, with None for an empty cell
    grid: Grid  # the same cells as text
    merged_ranges: list[CellRange]
    notes: list[str]


def read_workbook(data: bytes, source: str, sheet_name: str | None) -> Table:
    sheet = read_sheet(data, source, sheet_name)
    region = find_table(sheet.grid, source)
    values = sheet.values
    for (top, left), (bottom, right) in sheet.merged_ranges:
        if top in region.data_rows:
            values[top : bottom + 1, left : right + 1] = values[top, left]
    data_rows, excluded_rows = (
        pd.DataFrame(values[np.ix_(rows, region.columns)], rows + 1, region.names, object)
        for rows in (region.data_rows, region.excluded_rows)
    )
    return Table(
        convert_objects(data_rows).set_axis(_restore_months(region.names), axis=1),
        source,
        notes=region.notes + sheet.notes,
        excluded_rows=excluded_rows if len(excluded_rows) else None,
    )


def read_sheet(data: bytes, source: str, sheet_name: str | None) -> Sheet:
    """Read the sheet `sheet_name`, or else the first visible one that holds a table."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet = _select_sheet(workbook, source, sheet_name)
        merged_ranges = _read_merged_ranges(workbook, sheet.name, data)
        rows = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    except CalamineError as error:
        description = describe_format(data) or "damaged, or is not what its name says"
        raise DataError(
            f"{source} is {description}, and cannot be read as a workbook: {error}"
        ) from error
    _check_formulas(data, source, workbook.sheet_names.index(sheet.name))
    if not rows:
        raise DataError(f"{source} is empty.")
    values = np.array(rows, object)
    merged_ranges = [
        cells for cells in merged_ranges if cells[0][0] < len(rows) and cells[0][1] < len(rows[0])
    ]
    # Only downwards for now: a title merged across the table must not look like its header.
    for (top, left), (bottom, _) in merged_ranges:
        values[top : bottom + 1, left] = values[top, left]
    text = {index: list(map(format_cell, column)) for index, column in enumerate(values.T)}
    grid = Grid(pd.DataFrame(text, pd.RangeIndex(1, len(rows) + 1), dtype=TEXT))
    note = f"Read {sheet.name!r} of {format_list(workbook.sheet_names)}. --sheet picks another."
    has_choice = sheet_name is None and len(workbook.sheet_names) > 1
    return Sheet(values, grid, merged_ranges, [note] if has_choice else [])


def _select_sheet(workbook: CalamineWorkbook, source: str, name: str | None) -> CalamineSheet:
    if name is not None:
        matches = [one for one in workbook.sheet_names if one.casefold() == name.casefold()]
        if not matches:
            available = format_list(workbook.sheet_names, 12)
            raise DataError(f"{source} has no sheet {name!r}. It has {available}.")
        return workbook.get_sheet_by_name(matches[0], load_merged_cells=False)
    worksheets = [one for one in workbook.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    visible = [one for one in worksheets if one.visible == SheetVisibleEnum.Visible]
    short_sheets = []
    for metadata in visible or worksheets:
        sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
        if sheet.height > _COVER_ROWS:
            return sheet
        short_sheets.append(sheet)
    if not short_sheets:
        raise DataError(f"{source} has no worksheet.")
    return max(short_sheets, key=lambda sheet: sheet.height * sheet.width)


def _read_merged_ranges(workbook: CalamineWorkbook, name: str, data: bytes) -> list[CellRange]:
    if b"opendocument.spreadsheet" in data[:200]:
        return _read_ods_merged_ranges(data, workbook.sheet_names.index(name))
    return workbook.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges


def _read_ods_merged_ranges(data: bytes, sheet_index: int) -> list[CellRange]:
    """python-calamine does not report the merged cells of an OpenDocument file."""
    content = zipfile.ZipFile(io.BytesIO(data)).read("content.xml")
    if b"-spanned" not in content:
        return []
    namespace = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{namespace}number-{attribute}", 1))

    sheet = list(ElementTree.fromstring(content).iter(f"{namespace}table"))[sheet_index]
    ranges, top = [], 0
    for row in sheet.iter(f"{namespace}table-row"):
        left = 0
        for cell in row:
            height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
            if height * width > 1:
                ranges.append(((top, left), (top + height - 1, left + width - 1)))
            left += get_count(cell, "columns-repeated")
        top += get_count(row, "rows-repeated")
    return ranges


def _check_formulas(data: bytes, source: str, sheet_index: int) -> None:
    """Raise `DataError` for a formula that was never calculated, which would be read as blank."""
    if describe_format(data) != "an Excel workbook":
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        workbook = archive.read("xl/workbook.xml")
        sheets = ElementTree.fromstring(workbook).findall(".//{*}sheet")
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        attributes = sheets[sheet_index].attrib
        relation_id = next(value for key, value in attributes.items() if key.endswith("}id"))
        target = next(one.attrib["Target"] for one in relations if one.get("Id") == relation_id)
        content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if b"</f>" not in content:
        return
    formula = _UNCACHED_FORMULA.search(content)
    if not formula and b'fullCalcOnLoad="1"' in workbook:
        has_values = any(match[2] != b"0" for match in _FORMULA_VALUE.finditer(content))
        formula = None if has_values else _FORMULA_VALUE.search(content)
    if formula:
        raise DataError(
            f"{source}, cell {formula[1].decode()} holds a formula with no calculated value. Open "
            "the workbook in a spreadsheet program, recalculate it, and save it again."
        )


def _restore_months(names: list[str]) -> list[str]:
    """Among months that are stored as numbers, such as 2020.09, 2020.1 is October."""
    if not any(re.fullmatch(r"\d{4}\.0\d", name) for name in names):
        return names
    return [re.sub(r"^\d{4}\.1$", r"\g<0>0", name) for name in names]
