"""Reading bytes and text from a path, or from standard input for `-`."""

import gzip
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heedful.errors import DataError, OptionError
from heedful.files import PathLike

MAX_INPUT_BYTES = 4 * 2**30  # after decompression
# The first bytes of files that are often mistaken for tables or text.
_FORMAT_SIGNATURES = {
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
    b"PK\x03\x04": "a ZIP archive",
    b"\xd0\xcf\x11\xe0": "a Word, PowerPoint or Excel 97-2003 file, or an encrypted workbook",
    b"PAR1\x15": "a Parquet file",
    b"ARROW1\0": "an Arrow file",
    b"SQLite format 3\0": "a SQLite database",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"BZh91AY": "a bzip2 archive",
    b"Rar!\x1a": "a RAR archive",
    b"\xfd7zXZ": "an XZ archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
}
_ZIP_MEMBERS = {
    "word/document.xml": "a Word document",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "xl/workbook.xml": "an Excel workbook",
    "Contents/section0.xml": "a Hangul document",
    "content.xml": "an OpenDocument file",
}
PARQUET_SUFFIXES = (".parquet", ".pq")


def get_source_name(path: PathLike) -> str:
    return "standard input" if path == "-" else str(path)


def get_format_suffix(path: PathLike) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def list_data_files(directory: Path) -> list[Path]:
    """Return the files under `directory`, without hidden ones and markers such as `_SUCCESS`."""
    return sorted(_walk_data_files(directory))


def is_parquet_directory(path: PathLike) -> bool:
    """Whether `path` is a directory whose data files are all Parquet files."""
    if not Path(path).is_dir():
        return False
    is_parquet = (file.suffix.lower() in PARQUET_SUFFIXES for file in _walk_data_files(Path(path)))
    return next(is_parquet, False) and all(is_parquet)


def _walk_data_files(directory: Path) -> Iterator[Path]:
    for file in directory.rglob("*"):
        if file.is_file() and all(
            part[0] not in "._" for part in file.relative_to(directory).parts
        ):
            yield file


def describe_format(data: bytes) -> str | None:
    """Name the binary format of `data`, such as "a PDF document", if it is a well-known one."""
    if data.startswith(b"PK\x03\x04"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member, description in _ZIP_MEMBERS.items():
                if member in archive.namelist():
                    return description
    matches = (name for start, name in _FORMAT_SIGNATURES.items() if data.startswith(start))
    return next(matches, None)


def read_bytes(path: PathLike) -> bytes:
    """Return the content of `path`, decompressed if it is gzipped."""
    source = get_source_name(path)
    too_large = DataError(f"{source} is over the limit of {MAX_INPUT_BYTES >> 30} GiB. Split it.")
    try:
        if path != "-" and Path(path).stat().st_size > MAX_INPUT_BYTES:
            raise too_large
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        if data.startswith(b"\x1f\x8b"):
            unpacked = io.BytesIO()
            with gzip.open(io.BytesIO(data)) as stream:
                while unpacked.tell() <= MAX_INPUT_BYTES and (block := stream.read(2**24)):
                    unpacked.write(block)
            data = unpacked.getvalue()
    except IsADirectoryError as error:
        raise DataError(
            f"Cannot read {source}: it is a folder. Name a file, or a folder of only Parquet files."
        ) from error
    except OSError as error:
        raise DataError(f"Cannot read {source}: {error.strerror or error}.") from error
    except (EOFError, zlib.error) as error:
        raise DataError(f"{source} is damaged, or is not what its name says: {error}") from error
    if len(data) > MAX_INPUT_BYTES:
        raise too_large
    return data


def decode_text(data: bytes, source: str, encoding: str | None) -> str:
    if description := describe_format(data):
        raise DataError(
            f"{source} is {description}, not plain text. Export its content as CSV or text, or "
            "give a workbook or a Parquet file its usual extension."
        )
    advice = "Name its encoding with --encoding, such as cp1252, cp949 or utf-16."
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\N{BYTE ORDER MARK}")
    except LookupError as error:
        raise OptionError(f"There is no encoding called {encoding!r}. {advice}") from error
    except UnicodeError as error:
        raise DataError(f"{source} is not {encoding or 'UTF-8'} text. {advice}") from error
    if "\0" in text:
        row = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(f"{source}, row {row} has a NUL byte, so it is not plain text. {advice}")
    return text
