"""`heedful info`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from heedful.cli.printing import print_json, print_key_values


def info(file: Path, /, *, json: Annotated[bool, Parameter(negative="")] = False) -> None:
    """Show what a model file holds.

    Args:
        file: A file that --save wrote.
        json: Print all but the weights as one JSON object.
    """
    from heedful.engine.model_file import read_header

    header = read_header(file)
    if json:
        print_json(header)
        return
    saved = f"{header['saved']} by heedful {header['heedful']}, in format {header['format']}"
    fields = {"model": header["estimator"], "saved": saved} | header["summary"]
    fields.setdefault("stored data", "Not listed in this file. --json prints all but the weights.")
    print_key_values(fields.items())
