"""Input handling for the time series commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from heedful.cli.options import ModelOptions, OutputOptions, TableOptions
from heedful.cli.running import Job
from heedful.errors import OptionError
from heedful.files import check_new_directory

if TYPE_CHECKING:
    from heedful.data.tables.table import Table


class SeriesJob(Job):
    def __init__(
        self,
        source: str,
        run: ModelOptions,
        table: TableOptions,
        output: OutputOptions,
        extra_input: Path | None = None,
        extra_output: Path | None = None,
    ) -> None:
        super().__init__(run, output, [source, extra_input], extra_output)
        self.source, self.table, self.read_options = source, table, table

    def make_estimator(
        self, class_name: str, fixed_options: dict[str, Any], runtime_options: dict[str, Any]
    ) -> Any:
        shared = {"ignore": self.table.ignore, "missing_values": self.table.missing_values}
        return super().make_estimator(class_name, fixed_options, runtime_options | shared)

    def load_table(self, path: str | Path) -> Table:
        from heedful.data.io.reader import read_table

        options = self.table
        return read_table(
            path,
            sheet=options.sheet,
            encoding=options.encoding,
            decimal=options.decimal,
            negative=options.negative,
        )

    def prepare_inputs(self, model: Any, **prepare_options: Any) -> tuple[Any, Any]:
        """Return the prepared `--train` data, or None, and the prepared INPUT data."""
        training = (
            model.prepare(self.load_table(self.run.train), **prepare_options)
            if self.run.train
            else None
        )
        data = model.prepare(self.load_table(self.source), like=training, **prepare_options)
        for line in (training or data).describe():
            self.print_status(line)
        return training, data


def predict_with_ray(job: SeriesJob, model: Any, out: Path | None, **options: Any) -> None:
    """Apply `--model` to a directory of Parquet files, and write to the directory `out`."""
    run, output = job.run, job.output
    if not (run.model and out) or out.suffix or run.train or run.save or output.report:
        raise OptionError(
            "--engine ray applies a saved model. It takes --model and a new folder as --out, and "
            "neither --train, --save nor --report."
        )
    check_new_directory(out)

    from heedful.series.batch_inference import predict_folder

    row_count = predict_folder(model, job.source, out, **options)
    job.print_status(f"Wrote {row_count:,} rows to {out}.")
    job.write_outputs(None, model.evaluation_.prefaced("When it was trained:"), None)
