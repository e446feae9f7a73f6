"""Hash partitioning of Parquet files into buckets that fit in memory. No series is split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from heedful.data.io.reader import wrap_parse_errors
from heedful.data.io.typed_tables import convert_arrow_table
from heedful.data.ragged import Integers
from heedful.data.tables.table import Table, format_list
from heedful.errors import DataError
from heedful.files import report_write_errors

CELLS = 12_000_000  # per input chunk, and per bucket on average
_ROW_NUMBER_COLUMN = "__row__"


@dataclass(frozen=True)
class Buckets:
    """A partitioning plan. Each chunk in `pieces` becomes a file in `scratch`.

    That file has one record batch per bucket.
    """

    source: str
    schema: pa.Schema
    pieces: list[list[Any]]  # row groups
    starts: list[int]  # the row offset of each chunk
    ids: Sequence[str]
    scratch: Path

    @classmethod
    def plan(cls, directory: Path, ids: Any, scratch: Path) -> Self:
        """Plan the chunks from the file footers. A directory like `store=7` adds a text column."""
        paths = (
            [directory]
            if directory.is_file()
            else sorted(filter(Path.is_file, directory.rglob("*")))
        )
        files = [
            f for f in paths if all(part[0] not in "._" for part in f.relative_to(directory).parts)
        ]
        if others := [file for file in files if not _is_parquet(file)]:
            raise DataError(
                "--engine ray reads Parquet files alone, and "
                f"{format_list(others)} would be left out. "
                "Move them, or start their names with _."
            )
        if not files:
            raise DataError(f"{directory} is no folder of Parquet files, which --engine ray reads.")
        keys = [part.split("=")[0] for part in files[0].relative_to(directory).parts if "=" in part]
        partition_schema = pa.schema(dict.fromkeys(keys, pa.string()))
        with wrap_parse_errors(str(directory)):
            dataset = ds.dataset(
                [str(file.resolve()) for file in files],
                format="parquet",
                partitioning=ds.partitioning(partition_schema, flavor="hive"),
                partition_base_dir=str(directory.resolve()),
            )
            schemas = [dataset.schema, *(file.physical_schema for file in dataset.get_fragments())]
            fields = pa.unify_schemas(schemas, promote_options="permissive")
            schema = pa.schema(field for field in fields if not _is_saved_index(field))
            groups = [
                part for file in dataset.get_fragments() for part in file.split_by_row_group()
            ]
        pieces: list[list[Any]] = []
        starts: list[int] = []
        row_count = 0
        for group in groups:
            if not pieces or (row_count - starts[-1]) * len(schema) >= CELLS:
                pieces.append([])
                starts.append(row_count)
            pieces[-1].append(group)
            row_count += group.row_groups[0].num_rows
        if not row_count:
            raise DataError(f"{directory} has no rows.")
        names = Table(pd.DataFrame(0, [1], schema.names), str(directory)).resolve_columns(
            ids, "--id-column"
        )
        return cls(str(directory), schema, pieces, starts, names, scratch)

    def __len__(self) -> int:
        """Return the bucket count, which is 1 if there are no id columns."""
        return len(self.pieces) if self.ids else 1

    def partition_chunk(self, chunk_index: int) -> None:
        with wrap_parse_errors(self.source):
            rows = pa.concat_tables(
                group.to_table(self.schema) for group in self.pieces[chunk_index]
            )
        bucket_indices = np.zeros(len(rows), np.int64)
        if self.ids and len(rows):
            bucket_indices = self.assign_buckets(
                convert_arrow_table(rows.select(self.ids), self.source)
            )
        rows = rows.append_column(
            _ROW_NUMBER_COLUMN, [self.starts[chunk_index] + 1 + np.arange(len(rows))]
        )
        order, edges = (
            bucket_indices.argsort(kind="stable"),
            np.bincount(bucket_indices, minlength=len(self)).cumsum(),
        )
        path = self.scratch / f"{chunk_index}.arrow"
        with report_write_errors(path), pa.ipc.new_file(path, rows.schema) as file:
            for bucket_rows in np.split(order, edges[:-1]):
                columns = [column.take(bucket_rows).combine_chunks() for column in rows.columns]
                file.write_batch(pa.record_batch(columns, schema=rows.schema))

    def read_buckets(self, buckets: Sequence[int]) -> Table | None:
        """Return the rows of `buckets`, numbered across all files in name order, or None."""
        batches: list[pa.RecordBatch] = []
        for chunk_index in range(len(self.pieces)):
            with pa.OSFile(str(self.scratch / f"{chunk_index}.arrow")) as stream:
                batches += map(pa.ipc.open_file(stream).get_batch, buckets)
        if not len(rows := pa.Table.from_batches(batches)):
            return None
        table = convert_arrow_table(rows.drop_columns(_ROW_NUMBER_COLUMN), self.source)
        return replace(table, frame=table.frame.set_axis(rows[_ROW_NUMBER_COLUMN].to_numpy()))

    def assign_buckets(self, table: Table) -> Integers:
        """Return the bucket index of each row, from a hash of its normalized ids."""
        ids = pd.DataFrame(
            {name: table.read_labels(name).str.removesuffix(".0") for name in self.ids}
        )
        hashes = pd.util.hash_pandas_object(ids, index=False).to_numpy()
        return np.asarray(hashes % len(self), np.int64)


def _is_parquet(file: Path) -> bool:
    with wrap_parse_errors(str(file)), open(file, "rb") as stream:
        return stream.read(4) == b"PAR1"


def _is_saved_index(field: pa.Field) -> bool:
    """Return whether `field` is an integer index that pandas saved with a frame."""
    return bool(field.name.startswith("__index_level_") and pa.types.is_integer(field.type))
