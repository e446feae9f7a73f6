"""`heedful summarize`, `heedful answer` and `heedful bias`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from heedful.cli.options import (
    ColumnOptions,
    OptionalInput,
    OutputOptions,
    SearchOptions,
    TextModelOptions,
    TextOptions,
    TextTableOptions,
)
from heedful.cli.running import Job
from heedful.cli.text_job import TextJob
from heedful.errors import OptionError

if TYPE_CHECKING:
    from heedful.data.text.corpus import Corpus

CommandOption = Parameter(group=Group("Options", sort_key=0), negative="", json_list=False)


def summarize(
    path: OptionalInput = None,
    /,
    *,
    max_tokens: Annotated[int | None, CommandOption] = None,
    columns: ColumnOptions = ColumnOptions(),
    search: SearchOptions = SearchOptions(),
    output: OutputOptions = OutputOptions(),
    given: TextOptions = TextOptions(),
    run: TextModelOptions = TextModelOptions(),
) -> None:
    """Summarise a document, or each row of a table of them.

    Args:
        path: A text file, - for standard input, or a table of texts, maybe with summaries to score.
        max_tokens: The longest that a summary can be. The checkpoint's limit or 128 unless given.
    """
    job = TextJob(path, given, run, output)
    job.require_input()
    model = job.make_estimator("Summarizer", {}, asdict(columns) | {"max_tokens": max_tokens})
    model.check(**search.get_specified_options())

    import pandas as pd

    training = model.prepare(job.load_table(run.train)) if run.train else None
    table = job.read_input_table(**asdict(columns))
    texts = model.sources_in(table) if table else _read_documents(job)
    model.check_texts(texts)
    job.fit_corpus(model, training)
    texts = job.announce_origin(model.sources_in(table)) if table else texts
    if texts is None:
        job.write_results(model, None)
        return
    outputs = model.predict(texts, **search.get_specified_options())
    result = pd.DataFrame({"source": texts.texts, "summary": outputs})
    evaluation = (
        model.evaluate(texts, outputs=outputs, training=training) if texts.answers else None
    )
    job.write_results(model, result, outputs, evaluation)


def answer(
    path: OptionalInput = None,
    /,
    *,
    question: Annotated[list[str] | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    given: TextOptions = TextOptions(),
    run: TextModelOptions = TextModelOptions(),
) -> None:
    """Find the words of a text that answer a question.

    Args:
        path: A text file, or a table of question, context and maybe answer, or a SQuAD .json file.
        question: What to ask of each text. It can be given more than once.
    """
    job = TextJob(path, given, run, output)
    job.require_input()
    if given.text and not question:
        raise OptionError('Say what to ask, such as --question "Who wrote it?"')
    model = job.make_estimator("Answerer", {}, {})

    from heedful.data.text.questions import read_questions

    read_options = given.to_reader_params()
    training = read_questions(run.train, **read_options) if run.train else None
    if question and (passages := _read_documents(job)):
        questions = model.prepare(
            question * len(passages), [text for text in passages.texts for _ in question]
        )
    else:
        questions = read_questions(path, **read_options) if path else None
    model.check_texts(questions)
    job.fit_corpus(model, training)
    predictions = model.predict(questions) if questions else None
    evaluation = (
        model.evaluate(questions, predictions) if questions and any(questions.answers) else None
    )
    job.write_results(model, predictions, evaluation=evaluation)


def bias(
    path: OptionalInput = None,
    /,
    *,
    model: Annotated[Path | None, CommandOption] = None,
    pretrained: Annotated[str | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    reading: TextTableOptions = TextTableOptions(),
) -> None:
    """Measure how much likelier a language model finds sentences about one group than another.

    Args:
        path: A table of topic and sentence, with choices like {He|She}. Occupations unless given.
        model: A file that generate or unmask saved.
        pretrained: A published GPT- or BERT-style model, by its name or folder.
    """
    if bool(model) == bool(pretrained):
        raise OptionError("Name the model to measure, with either --model or --pretrained.")
    job = Job(TextModelOptions(), output, [path, model])
    job.catch_warnings()

    import heedful
    from heedful.api import published_model
    from heedful.data.text.text_tables import read_text_table

    templates = read_text_table(path, **reading.to_reader_params()) if path else None
    estimator = heedful.load(model) if model else published_model(str(pretrained), not output.quiet)
    result = heedful.bias(estimator, templates)
    job.write_outputs(result.effects, result.evaluation, result.report() if output.report else None)


def _read_documents(job: TextJob) -> Corpus | None:
    """Return one document per text file, per `--text` value, or per table row."""
    from heedful.data.io.source import get_source_name
    from heedful.data.text.corpus import Corpus, read_text
    from heedful.data.text.text_tables import is_table_path

    if job.source and not is_table_path(job.source):
        return Corpus.from_texts(
            read_text(job.source, job.text_options.encoding), get_source_name(job.source)
        )
    return job.read_input_lines()
