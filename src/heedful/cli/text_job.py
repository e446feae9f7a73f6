"""Input and output for the text commands."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heedful.cli.options import OutputOptions, TextModelOptions, TextOptions
from heedful.cli.printing import print_text
from heedful.cli.running import Job
from heedful.errors import OptionError
from heedful.files import TABLE_SUFFIXES, write_file_atomically

if TYPE_CHECKING:
    import pandas as pd

    from heedful.base.evaluation import Evaluation
    from heedful.data.tables.table import Table
    from heedful.data.text.corpus import Corpus
    from heedful.report.page import Page

_DEFAULT_CHECKPOINTS = {
    "Translator": "google-t5/t5-small",
    "TextGenerator": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "MaskFiller": "google-bert/bert-base-uncased",
    "TextClassifier": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "ImageClassifier": "google/vit-base-patch16-224",
}


class TextJob(Job):
    """One run of a text command. Its result can be lines of text as well as a table."""

    RESULT_SUFFIXES = (".txt", *TABLE_SUFFIXES)

    def __init__(
        self,
        source: str | None,
        text_options: TextOptions,
        run: TextModelOptions,
        output: OutputOptions,
        extra_input: Path | None = None,
    ) -> None:
        super().__init__(run, output, [source, extra_input, run.pretrained])
        self.source, self.text_options, self.pretrained = source, text_options, run.pretrained
        self.read_options = text_options
        if run.pretrained and run.model:
            raise OptionError("Give --model or --pretrained, not both.")
        if source and text_options.text:
            raise OptionError("Give INPUT or --text, not both.")

    def make_estimator(
        self, class_name: str, fixed_options: dict[str, Any], runtime_options: dict[str, Any]
    ) -> Any:
        """Default to the task's pretrained checkpoint if `--train` and `--model` are absent."""
        default = None if self.run.train or self.run.model else _DEFAULT_CHECKPOINTS.get(class_name)
        return super().make_estimator(
            class_name, fixed_options, runtime_options | {"pretrained": self.pretrained or default}
        )

    def require_input(self) -> None:
        """Raise OptionError if there is no input, unless the run only trains."""
        if not (self.source or self.text_options.text) and (self.output.out or not self.run.train):
            raise OptionError('Give a file as INPUT, - for standard input, or --text "...".')

    def load_lines(self, path: str | Path) -> Corpus:
        from heedful.data.text.text_tables import read_text_column

        return read_text_column(path, **self.text_options.to_reader_params())

    def load_table(self, path: str | Path) -> Table:
        from heedful.data.text.text_tables import read_text_table

        return read_text_table(path, **self.text_options.to_reader_params())

    def read_input_lines(self) -> Corpus | None:
        from heedful.data.text.corpus import Corpus

        if self.source:
            self.check_capacity(len(lines := self.load_lines(self.source)))
            return self.announce_origin(lines)
        return (
            Corpus.from_texts(self.text_options.text, "--text") if self.text_options.text else None
        )

    def read_input_table(self, **columns: str | None) -> Table | None:
        """Return INPUT as a table, or None if its extension is not that of a table.

        `columns` maps option names to column names, which are validated.
        """
        from heedful.data.io.writer import check_output_capacity
        from heedful.data.text.text_tables import is_table_path

        if not (self.source and is_table_path(self.source)):
            return None
        table = self.load_table(self.source)
        check_output_capacity(self.output.out, table.frame)
        for option, name in columns.items():
            if name and not self.run.train:  # with --train, the column may be in that file
                table.resolve_columns([name], f"--{option.replace('_', '-')}")
        return table

    def restore_types(self, result: pd.DataFrame, table: Table | None) -> pd.DataFrame:
        """Give the columns of `table` their Arrow types again, if `result` goes to Parquet."""
        from heedful.data.io.output_types import restore_arrow_types

        is_parquet = str(self.output.out).lower().endswith(".parquet")
        return restore_arrow_types(result, table) if table and is_parquet else result

    def announce_origin(self, corpus: Corpus) -> Corpus:
        if corpus.origin:
            self.print_status(corpus.origin)
        return corpus

    def fit_corpus(self, model: Any, corpus: Corpus | None) -> None:
        self.fit(model, None if corpus is None else self.announce_origin(corpus))

    def get_stored_evaluation(self, model: Any) -> Evaluation:
        """Return `model.evaluation_`, with a prefix if it comes from an earlier run."""
        evaluation: Evaluation = model.evaluation_
        is_from_earlier_run = self.run.model and not self.run.train and len(model.history_)
        return evaluation.prefaced("When it was trained:") if is_from_earlier_run else evaluation

    def write_results(
        self,
        model: Any,
        result: pd.DataFrame | None,
        lines: list[str] | None = None,
        evaluation: Evaluation | None = None,
        **report_options: Any,
    ) -> None:
        """Write the outputs. `lines` is the result as text, for standard output or a .txt file."""
        from heedful.data.io.writer import escape_frame_formulas

        evaluation, out = evaluation or self.get_stored_evaluation(model), self.output.out
        is_text_output = (
            out.suffix.lower() == ".txt" if out else lines is not None and not self.output.json
        )
        if is_text_output and result is not None:
            text = "".join(f"{line}\n" for line in lines or [])
            text = text or escape_frame_formulas(result).to_csv(sep="\t", index=False)
            if out:
                with write_file_atomically(out) as temporary_path:
                    temporary_path.write_text(text, encoding="utf-8", newline="")
            else:
                print_text(text)
        page = model.report(evaluation=evaluation, **report_options) if self.output.report else None
        self.write_outputs(None if is_text_output else result, evaluation, page)

    def write_outputs(
        self,
        result: pd.DataFrame | None,
        evaluation: Evaluation,
        page: Page | None,
        **tables: pd.DataFrame,
    ) -> None:
        """Also redact local directories and personal data from the warnings in the report."""
        from heedful.base.redaction import redact_text, strip_directories

        super().write_outputs(result, evaluation, None, **tables)
        if page and self.output.report:
            warnings = [
                redact_text(strip_directories(message)) for message in self.warning_messages
            ]
            replace(page, warnings=warnings).save(self.output.report)
