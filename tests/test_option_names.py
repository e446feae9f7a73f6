"""Each interface shows its own option names."""

import ast
import functools
import inspect
import re
import warnings
from annotationlib import Format
from pathlib import Path

import pytest
from jobs import JOBS
from samples import stores

import heedful
from heedful.base.evaluation import Evaluation
from heedful.base.explain.explanation import Explanation
from heedful.cli.app import COMMANDS, app, main
from heedful.errors import DataError, HeedfulWarning, OptionError
from heedful.option_names import (
    CHOICES,
    PYTHON_FORMS,
    get_python_form,
    render_options,
    restore_flags,
    use_flag_names,
)

pytestmark = pytest.mark.usefixtures("python_names")
PACKAGE = Path(heedful.__file__).parent


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass it to --missing-values.", "Pass it to missing_values=."),
        ("Pass --missing-values -999.", "Pass missing_values=[-999]."),
        ("--seed must be whole.", "random_state= must be whole."),
        ("Use --aggregate sum, mean or last.", 'Use aggregate="sum", "mean" or "last".'),
        ("Use --every 1h --aggregate mean, or not.", 'Use every="1h", aggregate="mean", or not.'),
        ("Pass --pretrained google-t5/t5-small.", 'Pass pretrained="google-t5/t5-small".'),
        ("Pass --to none if it has none.", 'Pass to="none" if it has none.'),
        ("Try --horizon 24.", "Try horizon=24."),
        ("Try --season 24,168.", "Try season=[24, 168]."),
        (
            "Pass --id-column 'a --b', or --id-column none.",
            "Pass id_column='a --b', or id_column=\"none\".",
        ),
        ("Pass --decimal ,", 'Pass read_table(..., decimal=",")'),
        ("--sheet picks another.", "read_table(..., sheet=...) picks another."),
        ("--total is calibrated.", "predict(..., total=True) is calibrated."),
        ("Pass --no-calendar.", "Pass calendar=False."),
        ("--budget=5m is short.", 'budget="5m" is short.'),
        ("The model's cell '--seed 3' isn't --known.", "The model's cell '--seed 3' isn't known=."),
        ('"it\'s --seed" in a--seed.csv or x/--seed', '"it\'s --seed" in a--seed.csv or x/--seed'),
    ],
)
def test_flags_are_rendered_for_python_only(message, expected):
    assert str(DataError(message)) == str(HeedfulWarning(message)) == expected
    assert render_options(expected) == expected
    with use_flag_names():
        assert str(DataError(message)) == message


@pytest.mark.parametrize(
    ("estimator", "parameter"), [("Embedder", "n_components"), ("RBM", "hidden_units")]
)
def test_size_is_named_as_the_estimator_names_it(estimator, parameter):
    with pytest.raises(OptionError, match=f"^{parameter}= must be"):
        getattr(heedful, estimator)(**{parameter: 0}).fit(*JOBS[estimator].data())


def test_an_option_after_a_class_becomes_its_argument():
    advice = render_options("Pass --method rbm --text-column 'text'.", "Embedder")
    assert advice == "Pass heedful.RBM(text_column='text')."


def test_the_command_line_names_flags(write, capsys):
    source, model = write("a,b\n1,2\n"), write("", "m.safetensors")
    assert (
        main(
            ["embed", str(source), "--model", str(model), "--size", "3", "--method", "autoencoder"]
        )
        == 2
    )
    assert "keeps its --size" in capsys.readouterr().err


def test_advice_works_when_pasted_into_python():
    frame = stores(["a"], 30).drop(columns="store")
    frame = frame.loc[frame.index.repeat(2)]
    with pytest.raises(DataError) as caught:
        heedful.Forecaster(2).prepare(frame)
    advice = re.search(r'aggregate="\w+"', str(caught.value))[0]
    with warnings.catch_warnings(action="ignore", category=HeedfulWarning):
        panel = eval(f"heedful.Forecaster(2, {advice})").prepare(frame)
    assert panel.series.values == pytest.approx(2 * frame["y"][::2].to_numpy())


def test_a_verdict_is_stored_with_flags():
    verdict = Evaluation("Give a longer --budget, or another --seed.").verdict
    assert verdict == "Give a longer budget=, or another random_state=."
    assert restore_flags(verdict) == "Give a longer --budget, or another --seed."


@functools.cache
def list_messages():
    """Each string in the package that names a flag, with its file. Docstrings are left out."""
    messages = []
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "--" not in source or path.name in ("option_names.py", "__main__.py"):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        messages += [
            (path.relative_to(PACKAGE), node.value)
            for node in nodes
            if isinstance(node, ast.Constant) and "--" in str(node.value) and node not in docstrings
        ]
    return messages


def find_flags(message):
    return re.findall(r"(?<![\w(-])--[a-z]+(?:-[a-z]+)*", str(message))


def list_parameters(function):
    return set(inspect.signature(function, annotation_format=Format.STRING).parameters)


def test_each_flag_in_a_message_exists():
    arguments = (app[verb.__name__].assemble_argument_collection() for verb in COMMANDS)
    flags = {name for collection in arguments for argument in collection for name in argument.names}
    named = {flag for _, message in list_messages() for flag in find_flags(message)}
    named |= {key.split()[-1] for key in (*PYTHON_FORMS, *CHOICES)}
    assert len(named) > 50
    assert named - flags == set()


def test_each_flag_in_a_library_message_has_a_python_parameter():
    public = {name: getattr(heedful, name) for name in heedful.__all__ if name != "nn"}
    classes = [value for name, value in public.items() if name in JOBS]
    functions = [(name, value) for name, value in public.items() if inspect.isfunction(value)]
    functions += [(name, value) for name, value in public.items() if name in JOBS]
    for owner in (*classes, Explanation):
        functions += inspect.getmembers(owner, inspect.isfunction)
    parameters = {"": {"beams", "top_k", "top_p"}}  # these go through `**decoding`
    for name, function in functions:
        if not name.startswith("_"):
            for key in (name, ""):
                parameters.setdefault(key, set()).update(list_parameters(function))

    messages = (message for path, message in list_messages() if path.parts[0] != "cli")
    forms = {get_python_form(flag) for message in messages for flag in find_flags(message)}
    unknown = []
    for form in {*forms, *PYTHON_FORMS.values()} - {"--resume", PYTHON_FORMS["--no-header"]}:
        call = ast.parse((form if "(" in form else f"f({form})").format(0), mode="eval").body
        function = ast.unparse(call.func).removeprefix("heedful.") if "(" in form else ""
        names = {keyword.arg for keyword in call.keywords}
        if function not in parameters or not names <= parameters[function]:
            unknown.append(form)
    assert unknown == []
