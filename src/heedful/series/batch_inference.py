"""Applying a fitted model to more series than fit in memory, through Ray Data."""

import shutil
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from heedful.base.estimator import emit_warnings
from heedful.data.io.reader import read_table
from heedful.data.io.writer import write_table
from heedful.engine.ray_tasks import check_ray_installed, connect_to_ray, map_on_ray
from heedful.errors import HeedfulWarning
from heedful.files import PathLike, write_directory_atomically
from heedful.option_names import use_flag_names
from heedful.series.data.buckets import Buckets
from heedful.series.data.panel import Panel
from heedful.series.forecast.estimator import Forecaster
from heedful.series.regress.estimator import SeriesRegressor

_MAX_WARNING_COUNT = 12


class _BucketResult(NamedTuple):
    rows: int
    notes: list[str]
    newest: Any = None  # the end of a forecast's history


def predict_folder(
    model: Forecaster | SeriesRegressor, folder: PathLike, out: PathLike, **options: Any
) -> int:
    """Apply `model.predict(..., **options)` to the Parquet files in `folder`, writing to `out`.

    Return the number of rows written. `out` must be new or empty, and all machines of a cluster
    must be able to access both directories.
    """
    check_ray_installed()
    model.describe()
    layout = model.reading_.layout if isinstance(model, Forecaster) else model.layout_
    with write_directory_atomically(out) as temporary_directory:
        buckets = Buckets.plan(
            Path(folder), layout.ids or _get_id_columns(model), temporary_directory / "dealt"
        )
        buckets.scratch.mkdir()
        with connect_to_ray():
            map_on_ray(buckets.partition_chunk, range(len(buckets.pieces)), temporary_directory)
            apply = partial(_predict_bucket, model, options, buckets)
            results = dict(enumerate(map_on_ray(apply, range(len(buckets)), temporary_directory)))
            # Whether a series is stale or ends in zeros depends on the latest timestamp of all.
            ends = {
                index: result.newest
                for index, result in results.items()
                if result.newest is not None
            }
            if lagging_buckets := [index for index in ends if ends[index] < max(ends.values())]:
                reapply = partial(apply, beside=max(ends, key=lambda index: ends[index]))
                results |= dict(
                    zip(
                        lagging_buckets,
                        map_on_ray(reapply, lagging_buckets, temporary_directory),
                        strict=True,
                    )
                )
        shutil.rmtree(buckets.scratch)
    messages = list(
        dict.fromkeys(message for result in results.values() for message in result.notes)
    )
    overflow_message = [f"There are {len(messages) - _MAX_WARNING_COUNT:,} more such warnings."]
    emit_warnings(
        messages
        if len(messages) <= _MAX_WARNING_COUNT
        else messages[:_MAX_WARNING_COUNT] + overflow_message
    )
    return sum(result.rows for result in results.values())


def _get_id_columns(model: Forecaster | SeriesRegressor) -> Any:
    return None if model.id_column == "none" else model.id_column


def _predict_bucket(
    model: Any, options: dict[str, Any], buckets: Buckets, bucket: int, beside: int | None = None
) -> _BucketResult:
    if (table := buckets.read_buckets([bucket] if beside is None else [bucket, beside])) is None:
        return _BucketResult(0, [])
    with warnings.catch_warnings(record=True, action="always", category=HeedfulWarning) as caught:
        prepare = model._prepare_partition if isinstance(model, Forecaster) else model.prepare
        result = model.predict(data := prepare(table), **options)
    if beside is not None:
        result = result[buckets.assign_buckets(read_table(result)) == bucket]
    if len(result):
        write_table(result, buckets.scratch.parent / f"part-{bucket:05}.parquet")
    else:
        (buckets.scratch.parent / f"part-{bucket:05}.parquet").unlink(missing_ok=True)
    last_timestamp = None
    if isinstance(data, Panel) and data.reading.axis.unit != "steps":
        last_timestamp = data.reading.axis.to_timestamps(np.array([data.last.max()]))[0]
    with use_flag_names():  # the calling process renders them for its own interface
        messages = [
            str(warning.message) for warning in caught or () if warning.category is HeedfulWarning
        ]
    return _BucketResult(len(result), messages, last_timestamp)
