"""Input and output for the unsupervised commands, on a table or on images."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Group, Parameter

from heedful.cli.options import ModelOptions, OutputOptions, TableOptions
from heedful.cli.series_job import SeriesJob
from heedful.errors import OptionError, OutputError
from heedful.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, check_new_directory, check_outputs

if TYPE_CHECKING:
    import pandas as pd

    from heedful.base.evaluation import Evaluation
    from heedful.data.images.image_arrays import ImageCollection
    from heedful.report.page import Page

type OutputSizeFunction = Callable[[Any], tuple[pd.DataFrame, int, int]]

_TYPED_SUFFIXES = (".parquet", ".xlsx", ".jsonl", ".jsonl.gz")


@Parameter(name="*", group=Group("Columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class ColumnKindOptions:
    categories: str | None = None
    """Columns to read as categories, whatever they look like, such as a,b."""
    numbers: str | None = None
    """Columns to read as numbers, whatever they look like, such as a,b."""
    case_sensitive: bool | None = None
    """Whether categories that differ only in letter case are distinct. Inferred unless given."""


class RowsJob(SeriesJob):
    def prepare_and_fit(
        self,
        model: Any,
        array: str | None = None,
        check: Any = None,
        measure: OutputSizeFunction | None = None,
    ) -> Any:
        """Read INPUT, call `check` on it, train unless a saved model is applied, and return it.

        `measure` returns the input cells that the result retains, its row count, and the number of
        added columns. Without it, the result has the shape of the input.
        """
        training = model.prepare(self.load_data(model, self.run.train)) if self.run.train else None
        data = model.prepare(self.load_data(model, self.source, array), like=training)
        for line in (data if training is None else training).describe():
            self.print_status(line)
        self._rows = data if hasattr(data, "measured") else None
        if check:
            check(data)
        self._check_capacity(data, measure)
        self.fit(model, data if training is None else training)
        return data

    def _check_capacity(self, data: Any, measure: OutputSizeFunction | None) -> None:
        from heedful.data.io.writer import check_output_capacity

        frame, row_count, added_column_count = get_frame(data), len(data), 0
        if measure:
            frame, row_count, added_column_count = measure(data)
        excluded = self._rows and self._rows.table.excluded_rows
        check_output_capacity(
            self.output.out,
            frame,
            row_count=row_count + (0 if excluded is None else len(excluded)),
            column_count=frame.shape[1] + added_column_count,
        )

    def load_data(self, model: Any, path: str | Path, array: str | None = None) -> Any:
        from heedful.base.estimator import emit_warnings
        from heedful.data.images.image_arrays import open_source
        from heedful.data.io.source import get_format_suffix
        from heedful.data.text.corpus import read_lines

        opened = open_source(path, array, model.MAX_IMAGE_SIDE)
        emit_warnings(getattr(opened, "notes", ()))
        if opened is path and hasattr(model, "text_column") and get_format_suffix(path) == ".txt":
            return read_lines(path, self.table.encoding)
        return self.load_table(path) if opened is path else opened

    def write_outputs(
        self,
        result: pd.DataFrame | None,
        evaluation: Evaluation,
        page: Page | None,
        **tables: pd.DataFrame,
    ) -> None:
        """Also restore the excluded rows, and the column types for formats that store types."""
        from heedful.data.rows.rewriting import prepare_output

        out = self.output.out
        is_typed = out.name.lower().endswith(_TYPED_SUFFIXES) if out else self.output.json
        super().write_outputs(
            None if result is None else prepare_output(result, self._rows, is_typed),
            evaluation,
            page,
            **tables,
        )


class ImageJob(RowsJob):
    """One run of a command that outputs images when its input is images."""

    def __init__(
        self, source: str, run: ModelOptions, table: TableOptions, output: OutputOptions
    ) -> None:
        self.target = resolve_image_output(output, [source, run.train, run.model])
        super().__init__(source, run, table, replace(output, out=None) if self.target else output)

    def check_output(self, data: Any) -> None:
        from heedful.data.images.image_arrays import ImageCollection, check_destination

        out = self.target or self.output.out
        if not isinstance(data, ImageCollection):
            if self.target:
                raise OutputError(f"The result is a table. Name a .csv or the like, not {out}.")
        elif out:
            check_destination(data, out)
        elif not (self.output.report or self.run.save):
            raise OptionError("Say where the pictures go, with --out: a folder, a .npy or a .png.")

    def save_images(self, images: ImageCollection) -> None:
        from heedful.data.images.image_arrays import write_images

        if self.target:
            write_images(images, self.target)


def get_frame(data: Any) -> pd.DataFrame:
    """Return the cells of prepared rows, or the table that lists the images."""
    frame: pd.DataFrame = data.table.frame if hasattr(data, "measured") else data.table()
    return frame


def resolve_image_output(
    output: OutputOptions, input_paths: Iterable[str | Path | None]
) -> Path | None:
    """Validate and return `--out` if it is a destination for images, or return None."""
    out, inputs = output.out, [Path(path) for path in input_paths if path]
    if not out or out.suffix.lower() not in ("", *ARRAY_SUFFIXES, *IMAGE_SUFFIXES):
        return None
    if not out.suffix:
        check_new_directory(out)
        return out
    check_outputs([out], inputs)
    if out.exists() and any(out.resolve().is_relative_to(path.resolve()) for path in inputs):
        raise OutputError(f"{out} is also an input. Write to another file.")
    return out
