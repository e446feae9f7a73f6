"""Each command, option, function and parameter in the manual of release 0.1.0 keeps working."""

import inspect
import json
from operator import attrgetter
from pathlib import Path

import pytest

import heedful
from heedful.cli.app import app

INTERFACE = json.loads(Path(__file__).with_name("released_interface.json").read_text("utf-8"))


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_a_command_keeps_its_options(command):
    arguments = app[command].assemble_argument_collection()
    options = {name for argument in arguments for name in argument.names}
    assert set(INTERFACE["commands"][command].split()) <= options


def test_each_callable_keeps_its_parameters():
    missing_parameters = [
        f"{name}({parameter})"
        for name, expected in INTERFACE["callables"].items()
        for signature in [inspect.signature(attrgetter(name)(heedful))]
        for parameter in expected.split()
        if parameter not in signature.parameters
    ]
    assert missing_parameters == []
