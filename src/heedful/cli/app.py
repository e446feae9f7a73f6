"""The `heedful` command, and the one place where errors become messages and exit statuses."""

import errno
import gc
import sys
import warnings
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError

from heedful.cli.documents import answer, bias, summarize
from heedful.cli.explain import explain
from heedful.cli.forecast import forecast
from heedful.cli.images import draw
from heedful.cli.info import info
from heedful.cli.language import classify, generate, unmask
from heedful.cli.printing import print_message
from heedful.cli.regress import regress
from heedful.cli.streams import discard_output, guard_streams
from heedful.cli.translate import compare, translate
from heedful.cli.unsupervised import anomalies, balance, denoise, embed, impute
from heedful.errors import HeedfulError
from heedful.option_names import use_flag_names

_WRITE_FAILURES = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is exceeded",
    errno.EFBIG: "the file is too large",
    errno.EBADF: "standard output is closed",
}

app = App(
    name="heedful",
    help="Small Transformers that learn from your files and prove themselves against baselines.",
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
COMMANDS: list[Callable[..., None]] = [
    forecast,
    regress,
    impute,
    denoise,
    embed,
    anomalies,
    balance,
    translate,
    summarize,
    answer,
    generate,
    unmask,
    classify,
    draw,
    explain,
    compare,
    bias,
    info,
]
for place, verb in enumerate(COMMANDS):
    app.command(verb, sort_key=place)


@use_flag_names()
@guard_streams()
def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():  # commands replace the warning handler
            app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (HeedfulError, CycloptsError) as error:
        print_message(f"Error: {error}", "red")
        return 2
    except KeyboardInterrupt:
        print_message("Stopped.")
        return 130
    except MemoryError:
        print_message(
            "Error: Out of memory. Use fewer rows or columns, or a larger machine.", "red"
        )
        return 2
    except BrokenPipeError:
        discard_output(sys.stdout)
        return 141
    except OSError as error:
        if error.errno not in _WRITE_FAILURES:
            raise
        print_message(f"Error: Cannot write the result: {_WRITE_FAILURES[error.errno]}.", "red")
        discard_output(sys.stdout)
        return 2
    return 0


def run() -> None:
    """Run `main` and exit. Garbage collection is reduced, which saves about a second."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)
