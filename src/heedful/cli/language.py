"""`heedful generate`, `heedful unmask` and `heedful classify`."""

from dataclasses import replace
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from heedful.cli.images import check_multiple_inputs, classify_images, is_image_source
from heedful.cli.options import (
    AllowLeadingHyphen,
    OptionalInput,
    OutputOptions,
    SearchOptions,
    TextModelOptions,
    TextOptions,
)
from heedful.cli.printing import print_text
from heedful.cli.text_job import TextJob
from heedful.errors import OptionError

CommandOption = Parameter(group=Group("Options", sort_key=0))


def generate(
    path: OptionalInput = None,
    /,
    *,
    max_tokens: Annotated[int | None, CommandOption] = None,
    tokens: Annotated[Literal["subwords", "characters"] | None, CommandOption] = None,
    context: Annotated[int | None, CommandOption] = None,
    chat: Annotated[bool, CommandOption] = True,
    search: SearchOptions = SearchOptions(),
    output: OutputOptions = OutputOptions(),
    given: TextOptions = TextOptions(),
    run: TextModelOptions = TextModelOptions(),
) -> None:
    """Continue a prompt or reply to it, with a published model or one trained on your text.

    Args:
        path: A prompt on each line, or - for standard input.
        max_tokens: How much to write after each prompt. The checkpoint's max_new_tokens or 200
            unless given.
        tokens: What to learn and write by. subwords unless given.
        context: How many tokens the model looks back over. 128 for a new one, unless given.
        chat: Put a prompt to a chat model as a message. --no-chat has it continued.
    """
    job = TextJob(path, given, run, output)
    model = job.make_estimator(
        "TextGenerator", {"tokens": tokens, "context": context}, {"chat": chat}
    )
    options = search.get_specified_options() | {"max_tokens": max_tokens}
    model.check(**options)
    lines = job.read_input_lines()
    model.check_texts(lines)
    job.fit_corpus(model, job.load_lines(run.train) if run.train else None)
    prompts = lines.texts if lines else [""]
    prefix = "" if model.replies() else prompts[0]
    if len(prompts) == 1 and not (output.out or output.json):
        chunks = model.stream(prompts[0], **options)
        print_text(prefix + next(chunks))
        for chunk in chunks:
            print_text(chunk)
        print_text("\n")
        job.write_results(model, None)
        return

    import pandas as pd

    continuations = model.predict(lines or prompts, **options)
    output_lines = [prefix + continuations[0]] if len(prompts) == 1 else None
    job.write_results(
        model, pd.DataFrame({"prompt": prompts, "continuation": continuations}), output_lines
    )


def unmask(
    path: OptionalInput = None,
    /,
    *,
    top_k: Annotated[int | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    given: TextOptions = TextOptions(),
    run: TextModelOptions = TextModelOptions(),
) -> None:
    """Learn from plain text by guessing hidden words, and fill each [MASK].

    Args:
        path: Lines with [MASK] in them, or - for standard input.
        top_k: List so many candidates for each mask, in place of the filled lines.
    """
    job = TextJob(path, given, run, output)
    job.require_input()
    model = job.make_estimator("MaskFiller", {}, {})
    if lines := job.read_input_lines():
        model.check(lines, 1 if top_k is None else top_k)
    model.check_texts(lines)
    job.fit_corpus(model, job.load_lines(run.train) if run.train else None)
    if lines is None or top_k:
        job.write_results(model, model.candidates(lines, top_k) if lines else None)
        return

    import pandas as pd

    filled = model.predict(lines)
    job.write_results(model, pd.DataFrame({"text": lines.texts, "filled": filled}), filled)


def classify(
    *paths: Annotated[str, Parameter(name="INPUT"), AllowLeadingHyphen],
    label: Annotated[str | None, CommandOption] = None,
    text_column: Annotated[str | None, CommandOption] = None,
    case_sensitive: Annotated[bool | None, CommandOption] = None,
    array: Annotated[str | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    given: TextOptions = TextOptions(),
    run: TextModelOptions = TextModelOptions(),
) -> None:
    """Label texts or pictures. --train is a table of texts and labels, or a folder for each class.

    Args:
        paths: A table, lines, pictures or an .npz to label. Labels in it are scored against.
        label: The column of labels.
        text_column: The column of texts.
        case_sensitive: Whether Spam and spam are two labels. Unless given, the examples decide.
        array: Which array of a .npz INPUT to read. x_test unless given.
    """
    from heedful.engine.model_file import read_header

    check_multiple_inputs(list(paths))
    path = paths[0] if paths else None
    saved_class = read_header(run.model).get("estimator") if run.model else None
    if run.train and saved_class == "MaskFiller":
        run = replace(run, model=None, pretrained=str(run.model))
    job = TextJob(path, given, run, output)
    job.require_input()
    if saved_class == "ImageClassifier" or is_image_source(path) or is_image_source(run.train):
        if given.text or label or text_column:
            raise OptionError("--text, --label and --text-column are for texts, not pictures.")
        classify_images(job, list(paths), array, case_sensitive)
        return
    if array:
        raise OptionError("--array is for .npz files of pictures.")
    column_options = {"label": label, "text_column": text_column}
    model = job.make_estimator(
        "TextClassifier", {}, column_options | {"case_sensitive": case_sensitive}
    )
    training = model.prepare(job.load_table(run.train)) if run.train else None
    table = job.read_input_table(**column_options)
    data = table or job.read_input_lines()
    if data:
        model.check_texts(model.texts_of(data))
    job.fit_corpus(model, training)
    if data is None:
        job.write_results(model, None)
    else:
        job.announce_origin(model.texts_of(data))
        evaluation = model.evaluate(data) if model.has_labels(data) else None
        job.write_results(
            model, job.restore_types(model.labelled(data), table), evaluation=evaluation
        )
