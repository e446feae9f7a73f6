"""Write reference.md from the command's help and the classes' signatures."""

import inspect
from collections import defaultdict
from pathlib import Path

import heedful
from heedful.base.estimator import Estimator
from heedful.cli.app import COMMANDS, app

PAGE = Path(__file__).with_name("reference.md")
OPENING = """# Reference

`make reference` writes this page from the code. `heedful VERB --help` shows the same for one verb.

The exit status is 0 on success, 2 after an error that you can mend, 130 after Ctrl-C, and 141 when
the reader of a pipe has gone. In Python those errors are `heedful.HeedfulError`, and warnings are
`heedful.HeedfulWarning`.
"""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def summary(thing):
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def options_of(verb):
    for argument in app[verb].assemble_argument_collection(parse_docstring=True):
        if argument.show and not argument.children:
            choices = f" One of {', '.join(some)}." if (some := argument.get_choices()) else ""
            yield f"`{argument.name}`", " ".join(argument.parameter.help.split()) + choices


def commands():
    own, users = {verb: [*options_of(verb.__name__)] for verb in COMMANDS}, defaultdict(list)
    for verb, options in own.items():
        for option in options:
            users[option].append(verb.__name__)
    shared = [option for option, verbs in users.items() if len(verbs) > 2 and "--" in option[0]]
    yield "## Options that verbs share\n"
    yield table(["Option", "Meaning"], shared)
    for verb, options in own.items():
        yield f"## heedful {verb.__name__}\n\n{summary(verb)}\n"
        yield table(["Option", "Meaning"], [option for option in options if option not in shared])
        if names := [option[0] for option in options if option in shared]:
            yield f"Also {', '.join(names)}.\n"


def signature(function, skip=()):
    parameters = inspect.signature(function).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", *skip)]
    return str(inspect.Signature(kept))


def classes():
    common = inspect.signature(Estimator).parameters
    public = {name: getattr(heedful, name) for name in heedful.__all__}
    yield f"## What all estimators have\n\nThe keywords `{signature(Estimator)}`.\n"
    yield (
        "With `warm_start`, `fit` goes on from the fitted model. Once fitted, each has "
        "`evaluation_`, `history_`, `module_`, `describe()` and `save(path)`.\n"
    )
    for name, kind in public.items():
        if isinstance(kind, type) and issubclass(kind, Estimator):
            yield f"## heedful.{name}\n\n`{name}{signature(kind, common)}`\n\n{summary(kind)}\n"
            methods = [
                (f"`{method}{signature(function)}`", summary(function))
                for method, function in inspect.getmembers(kind, inspect.isfunction)
                if method[0] != "_"
                and not hasattr(Estimator, method)
                and function.__module__.startswith("heedful")
            ]
            yield table(["Method", "What it does"], methods)
    functions = {name: one for name, one in public.items() if inspect.isfunction(one)}
    yield "## Functions\n"
    rows = [(f"`{name}{signature(one)}`", summary(one)) for name, one in functions.items()]
    yield table(["Function", "What it does"], rows)


def reference():
    return "\n".join([OPENING, *commands(), *classes()])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
