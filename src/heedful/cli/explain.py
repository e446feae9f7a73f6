"""`heedful explain`."""

import sys
import tempfile
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from heedful.cli.images import is_image_source
from heedful.cli.options import (
    AllowLeadingHyphen,
    ModelOptions,
    OptionalInput,
    OutputOptions,
    TableOptions,
    parse_number_list,
)
from heedful.cli.printing import print_text
from heedful.cli.series_job import SeriesJob
from heedful.errors import OptionError
from heedful.files import PICTURE_SUFFIXES, TABLE_SUFFIXES, check_outputs

if TYPE_CHECKING:
    from heedful.base.explain.explanation import Explanation
    from heedful.report.page import Document

SubjectOption = Parameter(group=Group("What to explain", sort_key=0))
ViewOption = Parameter(group=Group("Where to open", sort_key=1))
_PRINTED_HEADS = 10


class ExplainJob(SeriesJob):
    RESULT_SUFFIXES = (*PICTURE_SUFFIXES, *TABLE_SUFFIXES)

    def show_page(self, page: Document) -> None:
        """Save `page` to `--report`. On a terminal with no output option, open it in a browser."""
        output = self.output
        if output.report:
            page.save(output.report)
        elif sys.stdout.isatty() and not (output.out or output.json or output.quiet):
            page.save(path := Path(tempfile.mkdtemp(prefix="heedful-"), "attention.html"))
            self.print_status(f"Opening {path}. --report chooses another file.")
            webbrowser.open(path.as_uri())


def explain(
    path: OptionalInput = None,
    /,
    *,
    model: Annotated[Path | None, SubjectOption] = None,
    pretrained: Annotated[str | None, SubjectOption] = None,
    text: Annotated[str | None, SubjectOption, AllowLeadingHyphen] = None,
    question: Annotated[str | None, SubjectOption] = None,
    target: Annotated[str | None, SubjectOption] = None,
    series: Annotated[str | None, SubjectOption] = None,
    future: Annotated[Path | None, SubjectOption] = None,
    rank: Annotated[bool, SubjectOption] = True,
    token: Annotated[str | None, ViewOption, AllowLeadingHyphen] = None,
    layer: Annotated[str | None, ViewOption] = None,
    attention: Annotated[str | None, ViewOption] = None,
    output: OutputOptions = OutputOptions(),
    table: TableOptions = TableOptions(),
) -> None:
    """Explore what a model attended to, step by step. With no model, a worked example.

    --report writes the explorer. --out writes a picture (.png, .svg) or the table of heads.

    Args:
        path: A text file, a table of series, a picture, or - for standard input.
        model: A file that --save wrote.
        pretrained: A published model of text or pictures, by its name or folder.
        text: Explain this text, in place of INPUT.
        question: What a model that answers is asked about the text.
        target: What a translator or summariser is to write. Its own output unless given.
        series: The series to explain. The largest unless given.
        future: The coming values of a forecast's known covariates.
        rank: Switch off each head in turn, which is slow for a long text.
        token: A word of the input, or its place from 1.
        layer: A layer from 1, or several such as 3,9. A long text has the step view of these.
        attention: encoder, decoder or cross. For series: past, horizon, covariates or published.
    """
    job = ExplainJob(path or "", ModelOptions(model=model), table, output, extra_input=future)
    check_outputs(
        filter(None, [output.out, output.report]), [Path(pretrained)] if pretrained else []
    )
    layers = parse_number_list(layer, int, "--layer")
    if not (model or pretrained):
        if any(value is not None for value in (path, text, question, target, series, token, layer)):
            raise OptionError("Name the model to explain, with --model or --pretrained.")
        _show_worked_example(job)
        return
    if model and pretrained:
        raise OptionError("Give --model or --pretrained, not both.")
    if (path is None) == (text is None):
        raise OptionError('Give one of a file as INPUT, - for standard input, and --text "...".')
    is_image_output = output.out and output.out.suffix.lower() in PICTURE_SUFFIXES
    if (
        not rank
        and not is_image_output
        and (output.out or not (output.report or sys.stdout.isatty()))
    ):
        raise OptionError(
            "--no-rank gives no table of heads. Ask for --report, or --out a picture."
        )
    job.catch_warnings()

    from heedful.api import load, published_model
    from heedful.base.evaluation import Evaluation

    estimator = load(model) if model else published_model(str(pretrained), not output.quiet)
    estimator.set_params(progress=not output.quiet)
    subject_options = {"question": question, "target": target, "series": series, "future": future}
    explanation = _build_explanation(job, estimator, text, subject_options, rank)
    if (token, layers, attention) != (None, None, None):
        explanation = explanation.at(token, layers, attention)
    if output.out and is_image_output:
        explanation.save(output.out)
    job.show_page(explanation.explorer())
    heads = explanation.heads[: _PRINTED_HEADS if sys.stdout.isatty() and not output.out else None]
    description = f"A head's effect is the change in {explanation.output} when it is switched off."
    head_table = heads if rank and len(heads) and not is_image_output else None
    job.write_outputs(head_table, Evaluation(description * (head_table is not None)), None)


def _build_explanation(
    job: ExplainJob, estimator: Any, text: str | None, subject_options: dict[str, Any], rank: bool
) -> Explanation:
    from inspect import signature

    from heedful.data.text.corpus import read_text

    if not hasattr(estimator, "explain"):
        raise OptionError(f"{type(estimator).__name__} has no attention. Its verb has a --report.")
    parameters = signature(estimator.explain).parameters
    options = {name: value for name, value in subject_options.items() if value is not None}
    if unsupported := [
        name for name in [*options, *["text"] * (text is not None)] if name not in parameters
    ]:
        raise OptionError(
            f"--{unsupported[0]} does not go with the class {type(estimator).__name__}."
        )
    if "text" in parameters:
        if is_image_source(job.source):
            raise OptionError(f'This model reads text, not {job.source}. Give --text "...".')
        options["rank"] = rank
        if "instruct" in parameters:  # a bare checkpoint has no task, and so no task prefix
            options["instruct"] = bool(job.run.model)
        data: Any = read_text(job.source, job.table.encoding).rstrip() if text is None else text
    elif "picture" in parameters:
        data, options["rank"] = job.source, rank
    else:
        read_options = {"ignore": job.table.ignore, "missing_values": job.table.missing_values}
        estimator.set_params(**{name: value for name, value in read_options.items() if value})
        options |= {"future": job.load_table(options["future"])} if "future" in options else {}
        data = job.load_table(job.source)
    explanation: Explanation = estimator.explain(data, **options)
    return explanation


def _show_worked_example(job: ExplainJob) -> None:
    if job.output.out or job.output.json:
        raise OptionError("The worked example prints as text, or goes to --report as a page.")

    from heedful.base.explain.worked_example import format_worked_examples, worked_example

    if not job.output.quiet:
        print_text(format_worked_examples())
    job.show_page(worked_example())
