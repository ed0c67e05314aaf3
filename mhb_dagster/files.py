"""Reads the files that users bring, within limits, and says where each record stands. Formats stay out."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import orjson
from pydantic import BaseModel, ValidationError

from mhb_dagster.errors import UserError, shown
from mhb_dagster.records import Json, well_formed

MB = 2**20
MAX_FILE = 512 * MB
MAX_RECORD = 16 * MB
MAX_TEXT = 4 * MB
MAX_LINES = 2_000_000
HEADER_ROWS = 20
DATA_SUFFIXES = (".jsonl", ".json", ".jl", ".csv", ".tsv")

Shape = TypeVar("Shape", bound=BaseModel)


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise UserError(f"{path.name} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, csv.Error) as fault:
        raise UserError(f"{path} cannot be read: {getattr(fault, 'strerror', None) or fault}.") from None


def _require_within(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"{path.name} holds more than {limit // MB:,} MB, which is the limit. Split it.")


def _unpacked(path: Path, stack: ExitStack, limit: int | None) -> IO[bytes]:
    stream: IO[bytes] = stack.enter_context(path.open("rb"))
    magic, size = stream.read(4), path.stat().st_size
    stream.seek(0)
    if magic == b"PK\x03\x04":
        archive = stack.enter_context(zipfile.ZipFile(stream))
        members = [m for m in archive.infolist() if m.filename.lower().endswith(DATA_SUFFIXES)]
        members = [m for m in members if not Path(m.filename).name.startswith(".")]
        members = [m for m in members if m.filename.lower().endswith(".jsonl")] or members
        if len(members) != 1 or members[0].flag_bits & 1:
            raise UserError(f"{path.name} must hold one data file, with no password. Unpack it and name the file.")
        stream, size = stack.enter_context(archive.open(members[0])), members[0].file_size
    elif magic[:2] == b"\x1f\x8b":
        stream, size = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream))), 0
        # A gzip file does not state its size truthfully, so it is measured before anything is kept.
        while limit and size <= limit and (block := stream.read(MB)):
            size += len(block)
        stream.seek(0)
    if limit:
        _require_within(path, size, limit)
    return stream


def _lines(path: Path, limit: int | None = MAX_FILE) -> Iterator[str]:
    """Lines of text. A line that holds a whole JSON file may be as long as the file."""
    with _naming_faults(path), ExitStack() as stack:
        stream = io.TextIOWrapper(_unpacked(path, stack, limit), encoding="utf-8-sig")
        for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD + 1), ""), 1):
            if number == 1 and "\0" in line[:4]:
                raise UserError(f"{path.name} is not UTF-8 text. Save it as UTF-8.")
            is_document = number == 1 and limit and (line.startswith("[") or path.suffix.lower() == ".json")
            if len(line) > MAX_RECORD and not is_document:
                raise UserError(f"{path.name} line {number} is over {MAX_RECORD // MB} MB, the limit for a record.")
            if number > MAX_LINES:
                raise UserError(f"{path.name} has more than {MAX_LINES:,} lines, which is the limit. Split it.")
            yield line + stream.readline() if len(line) > MAX_RECORD else line


def text(path: Path, limit: int = MAX_TEXT) -> str:
    with _naming_faults(path):
        _require_within(path, path.stat().st_size, limit)
        return path.read_text(encoding="utf-8-sig")


def _mended(value: Any) -> Any:
    return orjson.loads(well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False)))


def document(content: str, name: str, line: int = 1) -> Any:
    """One JSON value. `line` is where the content starts in its file."""
    try:
        try:
            return orjson.loads(content)
        except orjson.JSONDecodeError:
            # orjson refuses lone surrogates, which text cut in the middle of an emoji has.
            return _mended(json.loads(content, parse_constant=lambda _: None))
    except json.JSONDecodeError as fault:
        line += min(fault.lineno - 1, content.rstrip().count("\n"))
        raise UserError(f"{name} line {line} is not valid JSON: {fault.msg} (column {fault.colno}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{name} line {line} is nested too deeply, or has a number that is too large.") from None


def records(path: Path, limit: int | None = MAX_FILE) -> Iterator[tuple[str, Json]]:
    """Each object of a JSONL file or JSON array, plain, gzipped or zipped, with the place where it stands."""
    found = False
    lines = enumerate(_lines(path, limit), 1)
    for number, line in lines:
        if not line.strip():
            continue
        if not found and limit and (line.lstrip().startswith("[") or line.strip() == "{"):
            whole = document("".join(chain([line], (rest for _, rest in lines))), path.name, number)
            values = [(f"record {n}", v) for n, v in enumerate(whole if isinstance(whole, list) else [whole], 1)]
        else:
            values = [(f"line {number}", document(line, path.name, number))]
        for place, value in values:
            if not isinstance(value, dict):
                raise UserError(f"{path.name} {place} is {shown(value)}, and must be a JSON object.")
            found = True
            yield f"{path.name} {place}", value
    if not found:
        raise UserError(f"{path.name} holds no records.")


def shaped(path: Path, shape: type[Shape], limit: int | None = MAX_FILE) -> Iterator[tuple[str, Shape]]:
    return ((origin, parse(shape, record, origin)) for origin, record in records(path, limit))


def parse(shape: type[Shape], record: object, origin: str) -> Shape:
    try:
        return shape.model_validate(record)
    except ValidationError as faults:
        fault = faults.errors()[0]
        where = " ".join(str(step + 1) if isinstance(step, int) else step for step in fault["loc"])
        if fault["type"] == "missing":
            raise UserError(f"{origin}: {where} is missing.") from None
        reason = re.sub(r"^(Input|String|List|Value error,) | or instance of \w+", "", fault["msg"])
        if not where:
            raise UserError(f"{origin}: {reason}.") from None
        raise UserError(f"{origin}: {where} is {shown(fault['input'])}, and {reason}.") from None


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def is_table(path: Path) -> bool:
    return not {suffix.lower() for suffix in path.suffixes} & {".json", ".jsonl", ".jl"}


def table_or_records(path: Path, shape: type[Shape]) -> Iterator[tuple[str, Shape]]:
    """Flat records, from a spreadsheet or from JSON. An empty cell is a value that was left out."""
    if not is_table(path):
        return shaped(path, shape)
    found = rows(path, [name for name, field in shape.model_fields.items() if field.is_required()])
    return ((origin, parse(shape, {name: cell for name, cell in row.items() if cell}, origin)) for origin, row in found)


def column_name(cell: str) -> str:
    """Letter case, spaces and hyphens do not tell columns apart."""
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _sheets(path: Path) -> Iterator[Iterator[list[str]]]:
    import openpyxl

    with _naming_faults(path):
        with zipfile.ZipFile(path) as archive:
            _require_within(path, sum(member.file_size for member in archive.infolist()), MAX_FILE)
        try:
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        except (KeyError, ValueError, SyntaxError):
            raise UserError(f"{path.name} is not an Excel workbook. Save it again as .xlsx or CSV.") from None
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size.
            yield (["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True))


def _readings(path: Path) -> Iterator[Iterator[list[str]]]:
    """The ways to read a file as a table: each sheet, or each separator."""
    csv.field_size_limit(MAX_RECORD)
    if path.suffix.lower() == ".xlsx":
        return _sheets(path)
    return (csv.reader(_lines(path), delimiter=mark) for mark in ",;\t|")


def first_column(path: Path, names: Collection[str]) -> str | None:
    """The first of these columns that a table has."""
    with _naming_faults(path):
        found = {
            column_name(c[:200]) for reading in _readings(path) for row in islice(reading, HEADER_ROWS) for c in row
        }
    return next((name for name in names if name in found), None)


def rows(path: Path, required: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """The rows of a CSV, TSV or xlsx file. The header is the first row that names every required column."""
    absent = set(required)
    with _naming_faults(path):
        for reading in _readings(path):
            numbered = enumerate(reading, 1)
            for _, cells in islice(numbered, HEADER_ROWS):
                header = [column_name(cell) for cell in cells]
                absent = min(absent, set(required) - set(header), key=len)
                if not absent:
                    yield from _under(header, numbered, path.name)
                    return
    raise UserError(f"{path.name} has no column {', '.join(sorted(absent))}. It needs: {', '.join(required)}.")


def _under(header: list[str], body: Iterator[tuple[int, list[str]]], name: str) -> Iterator[tuple[str, dict[str, str]]]:
    if repeated := {column for column in header if column and header.count(column) > 1}:
        raise UserError(f"{name} has two columns named {min(repeated)}. Rename one.")
    for number, cells in body:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(f"{name} row {number} has more cells than the header. Quote text that holds a separator.")
        if any(cell.strip() for cell in cells) and [column_name(cell[:200]) for cell in cells] != header:
            padded = chain(cells, [""] * len(header))
            yield f"{name} row {number}", {c: cell.strip() for c, cell in zip(header, padded, strict=False) if c}
