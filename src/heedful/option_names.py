"""Option names for each interface: `--missing-values` in a terminal, `missing_values=` in Python.

Messages are written with flags. `render_options` rewrites them unless the command line is running.
A flag takes the next word as its value only if that word is quoted, is a number or a duration, has
a comma or a slash inside it, or is one of the flag's `CHOICES`. Other quoted text is unchanged.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A flag that is not listed is the keyword argument of the same name. `{}` stands for the value.
PYTHON_FORMS = {
    "--seed": "random_state={}",
    "--share": "contamination={}",
    "--backtest": "backtests={}",
    "Embedder --size": "n_components={}",
    "RBM --size": "hidden_units={}",
    "AnomalyDetector --label": "evaluate(..., labels={})",
    "Embedder --method": "heedful.RBM()",
    "--sheet": "read_table(..., sheet={})",
    "--encoding": "read_table(..., encoding={})",
    "--decimal": "read_table(..., decimal={})",
    "--negative": "read_table(..., negative={})",
    "--show": "report(..., show={})",
    "--array": "prepare(..., array={})",
    "--color": "report(..., color={})",
    "--draws": "draw(..., draws={})",
    "--total": "predict(..., total=True)",
    "--mark": "complete(..., mark=True)",
    "--layer": "at(layer={})",
    "--token": "at(token={})",
    "--question": "predict(..., passages=...)",
    "--train": "fit()",
    "--save": "save()",
    "--model": "heedful.load()",
    "--engine": "heedful.predict_folder()",
    "--report": "report()",
    "--resume": "--resume",  # exists only on the command line
    "--no-header": "pandas.read_csv(..., header=None)",
}
CHOICES = {
    "--absent": "zero gap",
    "--aggregate": "sum mean last",
    "--architecture": "transformer lstm",
    "--at": "each end",
    "--color": "label",
    "--date-order": "dmy mdy ymd",
    "--decimal": ". ,",
    "--device": "auto cpu cuda mps",
    "--engine": "ray",
    "--every": "D W M Q Y",
    "--id-column": "none",
    "--layout": "columns rows",
    "--method": "autoencoder rbm",
    "--missing-values": "none",
    "--negative": "cr dr",
    "--precision": "auto float32 bfloat16 int8",
    "--show": "file",
    "--time-column": "none",
    "--to": "none",
    "--tokens": "subwords characters",
}
_LIST_FLAGS = ("--missing-values", "--quantiles")  # a single value is a list of one in Python

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|`[^`\n]*`)(?!\w)"""
_FLAG = r"(?<![\w/\\.-])--[a-z]+(?:-[a-z]+)*"
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[+-]?\d+)?"
_WORD_END = r"(?=[.,;:)]*(?:\s|$))"
_VALUE = rf"{_QUOTED}|(?:-?\d|\w+,\w|[\w.-]+/\w)\S*?{_WORD_END}"

_is_command_line = ContextVar("is_command_line", default=False)


@contextmanager
def use_flag_names(enabled: bool = True) -> Iterator[None]:
    """Within the block, `render_options` leaves flags as they are."""
    with _is_command_line.set(enabled):
        yield


def render_options(message: str, estimator_name: str = "") -> str:
    """Rewrite the flags in `message` for the interface in use."""
    if _is_command_line.get() or "--" not in message:
        return message
    rendered, index, previous_had_value = "", 0, False
    for match in re.finditer(f"{_QUOTED}|(?P<flag>{_FLAG})", message):
        if not match["flag"] or match.start() < index:
            continue
        gap = message[index : match.start()]
        value, alternatives, length = _parse_value(match["flag"], message[match.end() :])
        form = get_python_form(match["flag"], estimator_name)
        if gap == " " and previous_had_value:  # consecutive options become an argument list
            gap = ", "
            if rendered.endswith("()") and not form.endswith(")"):
                rendered, gap, form = rendered.removesuffix(")"), "", f"{form})"
        rendered += gap + form.format(value or ("..." if form.endswith(")") else "")) + alternatives
        index, previous_had_value = match.end() + length, bool(value)
    return rendered + message[index:]


def restore_flags(message: str) -> str:
    """Turn each `name=` that has no value back into its flag, for text that a model file stores."""
    return re.sub(
        rf"{_QUOTED}|(?<!\S)([a-z_]+)={_WORD_END}",
        lambda match: get_flag(match[1]) if match[1] else match[0],
        message,
    )


def get_python_form(flag: str, estimator_name: str = "") -> str:
    name = flag.removeprefix("--").replace("-", "_")
    default = f"{name.removeprefix('no_')}=False" if name.startswith("no_") else f"{name}={{}}"
    return PYTHON_FORMS.get(f"{estimator_name} {flag}") or PYTHON_FORMS.get(flag, default)


def get_flag(parameter: str) -> str:
    """The flag that sets the constructor parameter `parameter`."""
    flags = (key.split()[-1] for key, form in PYTHON_FORMS.items() if form == f"{parameter}={{}}")
    return next(flags, f"--{parameter.replace('_', '-')}")


def _parse_value(flag: str, text: str) -> tuple[str, str, int]:
    """The literal that starts `text`, any choices listed after it, and the length of both."""
    choices = "|".join(map(re.escape, CHOICES.get(flag, "").split())) or "(?!)"
    choice = f"(?:{choices}){_WORD_END}"
    match = re.match(
        rf"(?: |=)({_VALUE}|{choice}|(?<==)\S+?{_WORD_END})((?:(?:,| or) {choice})*)", text
    )
    if not match:
        return "", "", 0
    alternatives = re.sub(rf"(?<= ){choice}", lambda word: f'"{word[0]}"', match[2])
    return _format_literal(flag, match[1]), alternatives, match.end()


def _format_literal(flag: str, value: str) -> str:
    if re.fullmatch(f"{_NUMBER}(?:,{_NUMBER})*", value):
        is_list = "," in value or flag in _LIST_FLAGS
        return f"[{value.replace(',', ', ')}]" if is_list else value
    return value if re.fullmatch(_QUOTED, value) else json.dumps(value, ensure_ascii=False)
