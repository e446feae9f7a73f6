"""`heedful translate` and `heedful compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from heedful.cli.options import (
    ColumnOptions,
    ComputeOptions,
    ModelOptions,
    OptionalInput,
    OutputOptions,
    PairModelOptions,
    SearchOptions,
    TextOptions,
    TextTableOptions,
)
from heedful.cli.running import Job, is_main_process
from heedful.cli.text_job import TextJob
from heedful.errors import OptionError

if TYPE_CHECKING:
    from heedful.data.text.corpus import Corpus

CommandOption = Parameter(group=Group("Translate", sort_key=0))


def translate(
    path: OptionalInput = None,
    /,
    *,
    architecture: Annotated[Literal["transformer", "lstm"] | None, CommandOption] = None,
    to: Annotated[str | None, CommandOption] = None,
    references: Annotated[Path | None, CommandOption] = None,
    columns: ColumnOptions = ColumnOptions(),
    search: SearchOptions = SearchOptions(),
    output: OutputOptions = OutputOptions(),
    given: TextOptions = TextOptions(),
    run: PairModelOptions = PairModelOptions(),
) -> None:
    """Learn to translate from pairs of sentences, and translate line by line.

    Args:
        path: Lines to translate, a table of them, or - for standard input.
        architecture: The kind of network to train. transformer unless given.
        to: For a published T5: German, French or Romanian, from English. none gives no instruction.
        references: The right translations of INPUT, line for line, to score against.
    """
    job = TextJob(path, given, run, output, extra_input=references)
    job.require_input()
    model = job.make_estimator(
        "Translator", {"architecture": architecture, "to": to}, asdict(columns)
    )
    model.check(**search.get_specified_options())
    pairs = _read_pairs(model, run.get_training_files(), given) if run.train else None
    table = job.read_input_table(**asdict(columns))
    lines = model.sources_in(table) if table else job.read_input_lines()
    reference_lines = job.load_lines(references) if references else None
    _attach_references(lines, reference_lines)
    model.check_texts(lines)
    job.fit_corpus(model, pairs)
    lines = _attach_references(
        job.announce_origin(model.sources_in(table)) if table else lines, reference_lines
    )
    if lines is None:
        job.write_results(model, None)
        return

    import pandas as pd

    outputs = model.predict(lines, **search.get_specified_options())
    job.write_results(
        model,
        pd.DataFrame({"source": lines.texts, "translation": outputs}),
        outputs,
        model.evaluate(lines, outputs=outputs, training=pairs) if lines.answers else None,
        text=next((text for text in lines.texts if text.strip()), None),
    )


def compare(
    files: Annotated[list[Path], Parameter(name="INPUT", negative="")],
    /,
    *,
    columns: ColumnOptions = ColumnOptions(),
    output: OutputOptions = OutputOptions(),
    reading: TextTableOptions = TextTableOptions(),
    run: ComputeOptions = ComputeOptions(),
) -> None:
    """Train a Transformer and an LSTM for the same time, and report how each did.

    Args:
        files: A table of sentence pairs, or two aligned files. --budget is 10m unless given.
    """
    job = Job(ModelOptions(), output, files)
    job.catch_warnings()

    import heedful

    pairs = _read_pairs(heedful.Translator(**asdict(columns)), files, reading)
    if pairs.origin:
        job.print_status(pairs.origin)
    options = {
        name: value for name, value in run.to_estimator_params().items() if value is not None
    }
    with job.open_training_context(options):
        result = heedful.compare(pairs, **options, progress=not job.output.quiet)
    if not is_main_process():
        return
    tables: dict[str, Any] = {
        name: getattr(result, name) for name in ("by_time", "by_length", "by_amount", "recall")
    }
    job.write_outputs(
        result.evaluation.scores.round(1).reset_index(names="model"),
        result.evaluation,
        result.report() if output.report else None,
        **(tables if output.json else {}),
    )


def _read_pairs(model: Any, files: list[Path], read_options: TextTableOptions) -> Any:
    from heedful.data.text.text_tables import read_text_column, read_text_table

    if len(files) > 2:
        raise OptionError(
            f"Pairs come from one table or two files, not {len(files)}. Put INPUT first."
        )
    read = read_text_table if len(files) == 1 else read_text_column
    return model.prepare(*(read(file, **read_options.to_reader_params()) for file in files))


def _attach_references(lines: Corpus | None, references: Corpus | None) -> Corpus | None:
    from heedful.data.text.corpus import align_answers

    if references is None:
        return lines
    if lines is None:
        raise OptionError("--references needs INPUT, the lines that they are the translations of.")
    return align_answers(lines, references.texts, references.source)
