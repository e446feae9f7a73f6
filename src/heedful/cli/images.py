"""`heedful draw`, and `heedful classify` for images."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from heedful.cli.options import (
    ModelOptions,
    OptionalInput,
    OutputOptions,
    TextModelOptions,
    TextOptions,
)
from heedful.cli.rows_job import resolve_image_output
from heedful.cli.text_job import TextJob
from heedful.errors import OptionError, OutputError
from heedful.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES

CommandOption = Parameter(group=Group("Options", sort_key=0), negative="")


def is_image_source(path: str | Path | None) -> bool:
    suffixes = (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)
    return bool(path and (Path(path).is_dir() or Path(path).suffix.lower() in suffixes))


def check_multiple_inputs(paths: list[str]) -> None:
    """Accept several `paths`, as from a shell pattern, only if all are image files."""
    if unknown := [path for path in paths if path.startswith("--")]:
        raise OptionError(f"Unknown option: `{unknown[0]}`.")
    if len(paths) > 1 and not all(path.lower().endswith(IMAGE_SUFFIXES) for path in paths):
        raise OptionError(
            f"INPUT is one table, one directory, or picture files, and has {len(paths):,} paths: "
            f"{paths[0]}, {paths[1]}. In place of a pattern with *, pass the directory that holds "
            "the pictures or class folders, or join the tables into one file."
        )


def classify_images(
    job: TextJob, paths: list[str], array: str | None, case_sensitive: bool | None
) -> None:
    model = job.make_estimator("ImageClassifier", {}, {"case_sensitive": case_sensitive})
    train, source = job.run.train, paths if len(paths) > 1 else job.source
    training = model.prepare(train, to_train=True) if train else None
    dataset = model.prepare(source, array=array) if source else None
    if training:
        job.print_status(f"{training.describe()}.")
    job.fit(model, training)
    result, evaluation = None, job.get_stored_evaluation(model)
    if dataset:
        result = model.labelled(dataset)
        if dataset.labels is not None:
            evaluation = model.evaluate(dataset, predicted=result["prediction"])
    job.write_results(model, result, evaluation=evaluation, pictures=dataset or training)


def draw(
    path: OptionalInput = None,
    /,
    *,
    count: Annotated[int, CommandOption] = 1,
    guidance: Annotated[float | None, CommandOption] = None,
    temperature: Annotated[float | None, CommandOption] = None,
    size: Annotated[int | None, CommandOption] = None,
    shapes: Annotated[bool, CommandOption] = False,
    text_column: Annotated[str | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    given: TextOptions = TextOptions(),
    run: ModelOptions = ModelOptions(),
) -> None:
    """Learn from a folder of captioned pictures, and draw small ones from text.

    --out is one image file for a sheet of all, a new folder for a file each, or a .npy or .npz.

    Args:
        path: A caption on each line, or - for standard input.
        count: How many pictures to draw for each caption.
        guidance: How closely to follow the caption. 1 is no guidance. 2.5 unless given.
        temperature: How much to vary. 0.7 unless given.
        size: The longer side in pixels, from 8 to 64. The pictures' own, up to 32, unless given.
        shapes: Learn from built-in pictures, with captions such as: a large red star on blue.
        text_column: The column of captions in the metadata.csv of --train.
    """
    target = resolve_image_output(output, [path, run.train, run.model])
    if output.out and not target:
        raise OutputError(
            f"Cannot write pictures to {output.out}. Name a .png, a .npy or a folder with no dot."
        )
    if not (run.train or run.model or shapes) or (shapes and run.train):
        raise OptionError("Give one of --train with a folder and --shapes, or else --model.")
    has_captions = bool(path or given.text)
    if (
        not (output.out or output.report)
        if has_captions
        else output.out or not (run.train or shapes)
    ):
        raise OptionError('To draw, give both --text "..." or INPUT, and --out or --report.')
    job = TextJob(path, given, TextModelOptions(**vars(run)), replace(output, out=None))
    model = job.make_estimator("ImageGenerator", {"size": size}, {})

    from heedful.base.estimator import emit_warnings
    from heedful.data.images.captions import read_captioned_images
    from heedful.data.images.generated_images import write_generated_images
    from heedful.vision.generate.shapes import captioned_shapes

    sampling = {"guidance": guidance, "temperature": temperature}
    options = {"count": count} | {
        name: value for name, value in sampling.items() if value is not None
    }
    training = model.prepare(*captioned_shapes()) if shapes else None
    if run.train:
        training = read_captioned_images(run.train, text_column, **given.to_reader_params())
        emit_warnings(training.notes)
    if lines := job.read_input_lines():
        model.check(lines, **options)
    if training:
        job.print_status(f"{training.describe()}.")
    job.fit(model, training, always=shapes)
    images = model.predict(lines, **options) if lines else None
    if lines and target and images is not None:
        write_generated_images(lines.texts, images, target)
    page = model.report(lines, images) if output.report else None
    job.write_outputs(None, job.get_stored_evaluation(model), page)
