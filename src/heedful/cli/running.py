"""The steps that all commands share: path validation, training and output."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heedful.cli.options import ModelOptions, OutputOptions, ReadingOptions
from heedful.cli.printing import print_frame, print_json, print_message, print_table
from heedful.cli.resuming import open_checkpoint_store, resolve_checkpoint_path
from heedful.errors import HeedfulWarning, ModelError, OptionError
from heedful.files import PAGE_SUFFIXES, TABLE_SUFFIXES, check_outputs, check_suffix
from heedful.option_names import get_flag

if TYPE_CHECKING:
    import pandas as pd

    from heedful.base.evaluation import Evaluation
    from heedful.report.page import Page


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_main_process() -> bool:
    """Return False in the `torchrun` processes other than rank 0, which write nothing."""
    return not is_under_torchrun() or os.environ["RANK"] == "0"


class Job:
    """One run of a command. Output paths are validated first, before any slow import."""

    RESULT_SUFFIXES: tuple[str, ...] = TABLE_SUFFIXES
    read_options: ReadingOptions | None = None

    def __init__(
        self,
        run: ModelOptions,
        output: OutputOptions,
        input_paths: Iterable[str | Path | None],
        extra_output: Path | None = None,
    ) -> None:
        self.run, self.output = run, output if is_main_process() else replace(output, quiet=True)
        self.warning_messages: list[str] = []
        result_outputs = [(output.out, self.RESULT_SUFFIXES), (extra_output, TABLE_SUFFIXES)]
        outputs = [*result_outputs, (output.report, PAGE_SUFFIXES), (run.save, (".safetensors",))]
        inputs = [Path(path) for path in (*input_paths, *run.get_training_files()) if path]
        results = [path for path in (output.out, extra_output, output.report) if path]
        check_outputs([*results, *filter(None, [run.save])], inputs)
        check_outputs(results, filter(None, [run.model]))  # only --save may replace --model
        if is_under_torchrun() and Path("-") in inputs:
            raise OptionError("Several processes cannot share standard input. Name a file.")
        self._inputs, self._checkpoint = inputs, resolve_checkpoint_path(run)
        for path, suffixes in outputs:
            if path:
                check_suffix(path, suffixes)

    def make_estimator(
        self, class_name: str, fixed_options: dict[str, Any], runtime_options: dict[str, Any]
    ) -> Any:
        """Return a new estimator of `class_name`, or the one in `--model`, with options set.

        Raise OptionError if any of `fixed_options` is specified for a saved model.
        """
        import heedful

        self.catch_warnings()
        specified = [name for name, value in fixed_options.items() if value is not None]
        if self.run.model and specified:
            raise OptionError(
                f"A saved model keeps its {get_flag(specified[0])}. Train a new one to change it."
            )
        model = heedful.load(self.run.model) if self.run.model else getattr(heedful, class_name)()
        if type(model).__name__ != class_name:
            raise ModelError(
                f"{self.run.model} holds a model of the class "
                f"{type(model).__name__}, not {class_name}."
            )
        options = fixed_options | runtime_options | self.run.to_estimator_params()
        options = {name: value for name, value in options.items() if value is not None}
        return model.set_params(**options, progress=not self.output.quiet, warm_start=True)

    def catch_warnings(self) -> None:
        warnings.simplefilter("always", HeedfulWarning)
        warnings.showwarning = self._show_warning

    def check_capacity(self, row_count: int) -> None:
        """Raise, before training, if the format of `--out` cannot hold `row_count` rows."""
        from heedful.data.io.writer import check_output_capacity

        check_output_capacity(self.output.out, row_count=row_count)

    def fit(self, model: Any, data: Any, always: bool = False) -> None:
        """Train unless a saved model is to be applied. Ctrl-C saves the best model so far."""
        should_train, save_path = (
            data is not None and (always or self.run.train or not self.run.model),
            self.run.save,
        )
        try:
            if should_train:
                with self.open_training_context(model.get_params()):
                    model.fit(data)
        except KeyboardInterrupt:
            if save_path and is_main_process() and model.__sklearn_is_fitted__():
                model.save(save_path)
                print_message(f"The best model so far is in {save_path}.")
            if is_main_process() and self._checkpoint and self._checkpoint.exists():
                print_message("The same command with --resume goes on from the last checkpoint.")
            raise
        if not is_main_process():
            raise SystemExit(0)
        self.print_status(model.describe())
        if save_path:
            model.save(save_path)
        if should_train and self._checkpoint:
            self._checkpoint.unlink(missing_ok=True)

    @contextmanager
    def open_training_context(self, options: dict[str, Any]) -> Iterator[None]:
        """Enable checkpoints next to `--save`, and join the `torchrun` process group if any."""
        from heedful.engine import checkpoints, distributed

        checkpoint_store = None
        if path := self._checkpoint:
            options = options | (asdict(self.read_options) if self.read_options else {})
            checkpoint_store = open_checkpoint_store(
                path, self.run, options, self._inputs, is_main_process()
            )
        if checkpoint_store and self.run.resume:
            self.print_status(
                f"Going on from {checkpoint_store.kept_seconds:,.0f} seconds of training."
            )
        if is_under_torchrun():
            distributed.join_process_group(options.get("device", "auto"))
        try:
            with checkpoints.use_checkpoint_store(checkpoint_store):
                yield
        finally:
            distributed.leave_process_group()

    def write_outputs(
        self,
        result: pd.DataFrame | None,
        evaluation: Evaluation,
        page: Page | None,
        **tables: pd.DataFrame,
    ) -> None:
        """Write the result, the report and the evaluation as the output options specify."""
        from heedful.data.io.writer import convert_to_records, write_table

        output = self.output
        if output.out and result is not None:
            write_table(result, output.out)
        if page and output.report:
            replace(page, warnings=self.warning_messages).save(output.report)
        if output.json:
            tables |= {} if output.out or result is None else {"result": result}
            rows = {name: convert_to_records(table) for name, table in tables.items()}
            print_json(evaluation.to_dict() | {"warnings": self.warning_messages} | rows)
            return
        if not output.out and result is not None:
            print_frame(result)
        for table in () if output.quiet else tables.values():
            print_table(table, stderr=True)
        self.print_status(evaluation.verdict, "bold")

    def print_status(self, line: str, style: str = "dim") -> None:
        if line and not self.output.quiet:
            print_message(line, style)

    def _show_warning(
        self, message: Warning | str, category: type[Warning], *_: Any, **__: Any
    ) -> None:
        if is_main_process() and str(message) not in self.warning_messages:
            print_message(f"Warning: {message}", "yellow")
            self.warning_messages.append(str(message))
