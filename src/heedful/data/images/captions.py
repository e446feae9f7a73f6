"""Reading images with captions from a metadata table or from sidecar .txt files."""

import posixpath
import re
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from heedful.data.images.image_dataset import ImageDataset
from heedful.data.images.image_files import describe_skipped_files, find_image_files
from heedful.data.io.source import decode_text, read_bytes
from heedful.data.tables.table import format_list
from heedful.data.text.corpus import read_lines
from heedful.data.text.text_columns import find_first_column, is_headerless, select_text_column
from heedful.data.text.text_tables import is_table_path, read_text_table
from heedful.errors import DataError
from heedful.files import CAPTION_TABLES, IMAGE_SUFFIXES, PathLike

# In order of preference.
_CAPTION_COLUMN_PATTERNS = ("captions?", "text", "prompt", "description", "title")
# Flickr's forms: `a.jpg,A cat`, `a.jpg#0<TAB>A cat` and `a.jpg| 0| A cat`.
_CAPTION_LINE = re.compile(
    rf"""(?i)"?(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))(?:#\d+)?"?"""
    r"(?:\s*([\t,;|:])\s*(?:\d+\s*\2\s*)?|\s+)(.*)"
)


def read_captioned_images(
    directory: PathLike, column: str | None = None, **read_options: Any
) -> ImageDataset:
    """Read the images in `directory`, with one entry per caption.

    `read_options` are passed to `read_text_table`.
    """
    if not Path(directory).is_dir():
        raise DataError(f"{directory} is not a folder. Give one of pictures with their captions.")
    root, names, other_files = find_image_files(Path(directory))
    by_key = {_normalize_file_name(name): name for name in names} | {name: name for name in names}
    captions: dict[str, list[str]] = {name: [] for name in names}
    basename_counts = Counter(_normalize_file_name(posixpath.basename(name)) for name in names)
    by_key = {
        key: n
        for n in names
        if basename_counts[key := _normalize_file_name(posixpath.basename(n))] == 1
    } | by_key
    tables = [n for n in other_files if _is_caption_list(n, by_key)]
    notes: list[str] = []
    missing_images = []
    for table in tables:
        if is_table_path(table):
            entries = _read_caption_table(root / table, column, read_options, notes)
        else:
            entries = _read_caption_lines(root / table, read_options.get("encoding"))
        for file, caption in entries:
            file = file.replace("\\", "/")
            relative_path = posixpath.join(posixpath.dirname(table), file)
            candidate_keys = [
                relative_path,
                _normalize_file_name(relative_path),
                *map(_normalize_file_name, _list_path_tails(file)),
            ]
            if name := next(filter(None, map(by_key.get, candidate_keys)), None):
                captions[name] += [caption] * bool(caption)
            elif file or caption:
                missing_images.append(file or repr(caption))
    texts = {
        _normalize_file_name(name): name for name in other_files if name.lower().endswith(".txt")
    }
    used = set(tables)
    for name in names:
        sidecars = [
            texts.get(_normalize_file_name(f"{stem}.txt"))
            for stem in (posixpath.splitext(name)[0], name)
        ]
        used.update(existing_sidecars := list(filter(None, sidecars)))
        if (
            existing_sidecars
            and not captions[name]
            and (path := root / existing_sidecars[0]).stat().st_size
        ):
            caption = " ".join(
                decode_text(read_bytes(path), str(path), read_options.get("encoding")).split()
            )
            captions[name] += [caption] * bool(caption)

    errors = (
        [f"There is a caption but no picture for {format_list(missing_images, 10)}."]
        if missing_images
        else []
    )
    if uncaptioned := [name for name in names if not captions[name]]:
        errors.append(
            f"In {directory} there is no caption for {format_list(uncaptioned, 10)}. "
            "Give each picture a row "
            "in metadata.csv (file_name, text), a line in captions.txt (cat.png,A cat), or a .txt "
            "file of its own name."
        )
    rows = [name for name in names for _ in captions[name] or [""]]
    return replace(
        ImageDataset.from_files(str(directory), root, rows, errors),
        labels=[caption for name in names for caption in captions[name]],
        notes=notes + describe_skipped_files([name for name in other_files if name not in used]),
    )


def _is_caption_list(name: str, image_names: dict[str, str]) -> bool:
    """Whether the file `name` lists many captions. captions.txt beside captions.png is just one."""
    stem, suffix = posixpath.splitext(_normalize_file_name(name))
    if suffix == ".txt" and not any(stem + other in image_names for other in IMAGE_SUFFIXES):
        return posixpath.basename(stem) in CAPTION_TABLES
    return is_table_path(name) and Path(name).stem.lower() in CAPTION_TABLES


def _read_caption_lines(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    """Return the file name and caption of each line. Only the first line may be a header."""
    lines = [(n, line.strip()) for n, line in enumerate(read_lines(path, encoding).texts, 1)]
    entries = []
    for position, (number, line) in enumerate(pair for pair in lines if pair[1]):
        if match := _CAPTION_LINE.fullmatch(line):
            quoted = re.fullmatch(r'"((?:[^"]|"")*)"', match[3])
            entries.append((match[1], quoted[1].replace('""', '"').strip() if quoted else match[3]))
        elif position:
            raise DataError(
                f"{path}, line {number} must have a picture's file name and then its caption, "
                "such as: cat.png,A cat"
            )
    return entries


def _read_caption_table(
    path: Path, column: str | None, read_options: dict[str, Any], notes: list[str]
) -> list[tuple[str, str]]:
    table = read_text_table(path, **read_options)
    if read_options.get("header") is None:  # the first row is data if it names a picture
        first = table.frame.iloc[0] if is_headerless(table) else table.names
        read_options = read_options | {
            "header": not any(str(c).lower().endswith(IMAGE_SUFFIXES) for c in first)
        }
        table = read_text_table(path, **read_options)
    notes += table.notes
    file_name_counts = {
        n: table.sample_cells(n).str.lower().str.endswith(IMAGE_SUFFIXES).sum() for n in table.names
    }
    file_column = max(file_name_counts, key=lambda name: file_name_counts[name])
    if not file_name_counts[file_column]:
        raise DataError(
            f"{path} needs a column of file names, such as 001.png, and one of captions. It has "
            f"{format_list(table.names)}."
        )
    candidates = (find_first_column(table, (), name) for name in _CAPTION_COLUMN_PATTERNS)
    caption_column = select_text_column(
        table,
        column or next((n for n in candidates if n not in (None, file_column)), None),
        file_column,
    )
    if not column and len(table.names) > 2:
        notes.append(
            f"{path}: the captions are those in {caption_column!r}. --text-column picks others."
        )
    if any(cell.startswith(("['", '["')) for cell in table.sample_cells(caption_column)):
        raise DataError(
            f"{path} has lists in {caption_column!r}. Give each caption a row of its own."
        )
    return list(
        zip(
            *(table.read_labels(name).fillna("") for name in (file_column, caption_column)),
            strict=True,
        )
    )


def _list_path_tails(file: str) -> list[str]:
    """Return the trailing subpaths of `file` if it is a bare name or starts outside the root."""
    parts = file.split("/")
    outside = file.startswith(("/", "../")) or ":" in parts[0] or len(parts) == 1
    return ["/".join(parts[index:]) for index in range(len(parts) if outside else 0)]


def _normalize_file_name(name: str) -> str:
    """Normalize the path segments, Unicode form and letter case of `name`, for matching."""
    return unicodedata.normalize("NFC", posixpath.normpath(name)).casefold()
