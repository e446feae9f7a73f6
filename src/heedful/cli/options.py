"""The options that several commands share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from heedful.errors import OptionError

AllowLeadingHyphen = Parameter(allow_leading_hyphen=True)
Input = Annotated[str, Parameter(name="INPUT"), AllowLeadingHyphen]
OptionalInput = Annotated[str | None, Parameter(name="INPUT"), AllowLeadingHyphen]
_MODEL = Parameter(name="*", group=Group.create_ordered("Model"))
Engine = Annotated[Literal["local", "ray"], Parameter(group=Group("Scale", sort_key=2))]
_OUTPUT, _TEXT = Group.create_ordered("Output"), Group.create_ordered("Text")


@_MODEL
@dataclass(frozen=True, kw_only=True)
class ComputeOptions:
    budget: str | None = None
    """Fit training into this wall time, such as 90s or 5m."""
    seed: int | None = None
    """For the same result each time. 0 unless given."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where to compute."""
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    """Of the matrix products. int8 is only for applying a text model or a published one."""

    def to_estimator_params(self) -> dict[str, Any]:
        return {
            "budget": self.budget,
            "random_state": self.seed,
            "device": self.device,
            "precision": self.precision,
        }


@_MODEL
@dataclass(frozen=True, kw_only=True)
class ModelOptions(ComputeOptions):
    train: Path | None = None
    """Learn from this file. With --model, fine-tune that model on it."""
    model: Path | None = None
    """Apply a model that --save wrote."""
    save: Path | None = None
    """Write the model to this file (.safetensors)."""
    resume: Annotated[bool, Parameter(negative="", show_default=False)] = False
    """Go on from the checkpoint that long training keeps beside --save."""

    def get_training_files(self) -> list[Path]:
        return [self.train] if self.train else []


@_MODEL
@dataclass(frozen=True, kw_only=True)
class TextModelOptions(ModelOptions):
    pretrained: str | None = None
    """Start from a published model: its name on the Hugging Face Hub, or a folder."""


@_MODEL
@dataclass(frozen=True, kw_only=True)
class PairModelOptions(TextModelOptions):
    train: Annotated[list[Path] | None, Parameter(consume_multiple=True, negative="")] = None  # type: ignore[assignment]
    """Learn from a table of pairs, or two aligned files. With --model, fine-tune that model."""

    def get_training_files(self) -> list[Path]:
        return self.train or []


@Parameter(name="*", group=_OUTPUT, negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    out: Path | None = None
    """Write the result to a .csv, .tsv, .xlsx, .parquet or .jsonl file, or text to a .txt file."""
    report: Path | None = None
    """Write a report to this .html file."""
    json: bool = False
    """Print one JSON object: the verdict, the warnings and, without --out, the result."""
    quiet: bool = False
    """Print no progress and no verdict. Warnings still show."""


@Parameter(name="*", group=_TEXT)
@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    sheet: str | None = None
    """The sheet of a workbook. Unless given, the first visible one that holds a table."""
    encoding: str | None = None
    """Of a text file that is not UTF-8, such as cp1252, cp949 or utf-16."""


@Parameter(name="*", group=_TEXT)
@dataclass(frozen=True, kw_only=True)
class TextTableOptions(ReadingOptions):
    header: bool | None = None
    """Whether the first row of a table names its columns, if that is not plain to see."""

    def to_reader_params(self) -> dict[str, Any]:
        return {"sheet": self.sheet, "encoding": self.encoding, "header": self.header}


@Parameter(name="*", group=_TEXT)
@dataclass(frozen=True, kw_only=True)
class TextOptions(TextTableOptions):
    text: Annotated[
        list[str] | None, Parameter(negative="", json_list=False), AllowLeadingHyphen
    ] = None
    """Work on this text, in place of INPUT. It can be given more than once."""


@Parameter(name="*", group=_TEXT)
@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    source: str | None = None
    """The column to read. It is found, unless given."""
    target: str | None = None
    """The column of right results. It is found, unless given."""


@Parameter(name="*", group=Group.create_ordered("Decoding"))
@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    beams: int | None = None
    """Search for the likeliest text with so many beams. 1 is greedy."""
    temperature: float | None = None
    """Sample, the more freely the higher. 0 does not sample. generate takes 0.8."""
    top_k: int | None = None
    """Sample from the k likeliest tokens only."""
    top_p: float | None = None
    """Sample from the likeliest tokens that add up to this probability. 0.95 unless given."""

    def get_specified_options(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@Parameter(name="*", group=Group.create_ordered("Table"))
@dataclass(frozen=True, kw_only=True)
class TableOptions(ReadingOptions):
    ignore: str | None = None
    """Columns to leave out, such as a,b."""
    missing_values: Annotated[str | None, AllowLeadingHyphen] = None
    """More cells that mean missing, such as -999,unknown. With none, no code is detected."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file leaves it open."""
    negative: Literal["cr", "dr"] | None = None
    """Which of CR and DR marks a negative amount, where the file leaves it open."""


_SERIES = Group.create_ordered("Series")


@Parameter(name="*", group=_SERIES)
@dataclass(frozen=True, kw_only=True)
class LogOptions:
    time_column: str | None = None
    """Read the table as a log in this order, such as date or year,month, and use neighbours."""
    id_column: str | None = None
    """The columns that tell series apart, such as store,product, or 'none'."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """How to read dates such as 01/02/2024."""


@Parameter(name="*", group=_SERIES)
@dataclass(frozen=True, kw_only=True)
class TimeOptions(LogOptions):
    time_column: str | None = None
    """The columns that tell the time, such as date or year,month. 'none' counts rows."""
    every: str | None = None
    """Gather uneven rows into periods: 15min, 1h, D, W, M, Q, Y. Needs --aggregate."""
    aggregate: Literal["sum", "mean", "last"] | None = None
    """How to combine rows that share a time or period."""


def parse_number_list[Number: (int, float)](
    text: str | None, number_type: type[Number], option: str
) -> list[Number] | None:
    try:
        return None if text is None else [number_type(part) for part in text.split(",")]
    except ValueError as error:
        raise OptionError(f"{option} takes numbers with commas between, not {text!r}.") from error
