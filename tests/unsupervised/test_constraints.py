"""Discovering relations between columns, and making altered values satisfy them."""

import json

import numpy as np
import pandas as pd
import pytest

import heedful
from heedful.unsupervised.constraints.discovery import discover_constraints
from heedful.unsupervised.constraints.enforcement import (
    deserialize_constraints,
    enforce_constraints,
    serialize_constraints,
)

pytestmark = pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning")
ROW_COUNT = 240
CITY_REGIONS = {"Oslo": "east", "Hamar": "east", "Bergen": "west", "Molde": "west", "Alta": "north"}
PLAN_PRICES = {"basic": 9.9, "family": 24.5, "premium": 17.25}


def make_tables():
    """Map a name to a table, and to the expression that each of its rows satisfies."""
    random = np.random.default_rng(0)
    a, b, c = random.uniform(5, 90, (3, ROW_COUNT)).round(2)
    quantity, age = random.integers(1, 9, ROW_COUNT), random.integers(18, 80, ROW_COUNT)
    city, plan = (
        pd.Series(random.choice(list(keys), ROW_COUNT)) for keys in (CITY_REGIONS, PLAN_PRICES)
    )
    dummies, has_loan = pd.get_dummies(city), random.random(ROW_COUNT) < 0.5
    amount, tax = (quantity * a).round(2), (quantity * a * 0.19).round(2)
    large = random.uniform(1e6, 9e8, (2, ROW_COUNT)).round(2)
    tables = {
        "one-hot": (dummies.astype(int), "Oslo + Hamar + Bergen + Molde + Alta == 1"),
        "one-hot flags": (dummies, "1 * Oslo + Hamar + Bergen + Molde + Alta == 1"),
        "drop-first": (dummies.iloc[:, 1:].astype(int), "Oslo + Hamar + Bergen + Molde <= 1"),
        "category to category": (
            {"city": city, "region": city.map(CITY_REGIONS)},
            "city.map(@CITY_REGIONS) == region",
        ),
        "category to number": (
            {"plan": plan, "price": plan.map(PLAN_PRICES)},
            "plan.map(@PLAN_PRICES) == price",
        ),
        "bins": (
            {"age": age, "stage": np.where(age < 50, "young", "old")},
            "(age < 50) == (stage == 'young')",
        ),
        "conditional zero": (
            {"loan": np.where(has_loan, "yes", "no"), "debt": has_loan * a},
            "(loan == 'no') == (debt == 0)",
        ),
        "sum": (
            {"sum": (a + b + c).round(2), "a": a, "b": b, "c": c},
            "abs(a + b + c - sum) < 1e-6 and a >= 0 and b >= 0 and c >= 0",
        ),
        "large difference": (
            {"a": large[0], "b": large[1], "net": (large[0] - large[1]).round(2)},
            "abs(a - b - net) < 1e-4",
        ),
        "invoice": (
            {"n": quantity, "a": a, "net": amount, "tax": tax, "gross": (amount + tax).round(2)},
            "abs(net + tax - gross) < 1e-6 and abs(0.19 * net - tax) < 0.006",
        ),
        "product": ({"n": quantity, "a": a, "amount": amount}, "abs(n * a - amount) < 0.051"),
        "percentage": ({"a": a, "b": b, "pct": (100 * a / b).round(1)}, "abs(100*a/b - pct) < 1"),
        "ordered": (
            dict(zip(("low", "middle", "high"), np.sort([a, b, c], 0), strict=True)),
            "low <= middle <= high",
        ),
        "parts within a limit": ({"a": a, "b": b, "cap": (a + b + c / 9).round(2)}, "a + b <= cap"),
    }
    return {name: (pd.DataFrame(table), rule) for name, (table, rule) in tables.items()}


TABLES = make_tables()


def prepare_rows(frame):
    return heedful.Imputer().prepare(frame)


@pytest.mark.parametrize("name", TABLES)
def test_arbitrary_proposals_are_made_valid(name):
    (frame, rule), random = TABLES[name], np.random.default_rng(1)
    rows = prepare_rows(frame)
    encodings, is_free = rows.schema.encodings, random.random(frame.shape) < 0.3
    found = discover_constraints(np.where(is_free, np.nan, rows.values), encodings)
    constraints = deserialize_constraints(json.loads(json.dumps(serialize_constraints(found))))
    proposals = np.where(is_free, random.permuted(rows.values, axis=0), rows.values)
    values = enforce_constraints(constraints, encodings, proposals, is_free)

    def is_valid(values):
        columns = {
            one.name: one.decode(column) if one.categories else column
            for one, column in zip(encodings, values.T, strict=True)
        }
        return pd.DataFrame(columns).eval(rule, engine="python").all()

    assert not is_valid(proposals)
    assert is_valid(values)
    assert np.array_equal(values[~is_free], rows.values[~is_free])


@pytest.mark.parametrize("row_count", [6, 12, 25, 60])
def test_independent_columns_have_no_relations(row_count):
    random = np.random.default_rng(row_count)
    columns = [
        *random.normal(50, 10, (6, row_count)).round(1),
        *random.integers(0, 4, (4, row_count)),
        *(random.random((6, row_count)) < 0.15).astype(int),
        *random.choice(list("abcde"), (4, row_count)),
    ]
    rows = prepare_rows(pd.DataFrame(dict(enumerate(columns))))
    found = discover_constraints(rows.values, rows.schema.encodings)
    assert [constraint for constraint in found if len(constraint.columns) > 1] == []


def test_one_exception_outside_the_sample_rejects_a_relation(monkeypatch):
    monkeypatch.setattr(
        "heedful.unsupervised.constraints.search_space.sample_row_indices", lambda *_: range(99)
    )
    for name in ("sum", "ordered", "category to number"):
        rows = prepare_rows(TABLES[name][0])
        values = rows.values.copy()
        values[-1, 1] += 1000
        for constraint in discover_constraints(values, rows.schema.encodings):
            assert not constraint.measure_violation(values[:, constraint.columns]).any()


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize(
    "name",
    ["one-hot flags", "category to number", "bins", "large difference", "invoice", "ordered"],
)
def test_new_rows_satisfy_the_relation(name):
    frame, rule = TABLES[name]
    frame = frame.assign(noise=np.sin(range(ROW_COUNT)), label=np.arange(ROW_COUNT) % 6 == 0)
    result = heedful.Balancer("label", folds=0).fit(frame).resample(frame)
    assert result.eval(rule, engine="python").all()
    assert result["synthetic"].sum() == 160
    assert len(result[ROW_COUNT:].merge(frame)) < 8


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("name", ["ordered", "large difference"])
def test_a_saved_imputer_keeps_the_relation(name, tmp_path):
    frame, rule = TABLES[name]
    heedful.Imputer().fit(frame).save(tmp_path / "a.safetensors")
    model = heedful.load(tmp_path / "a.safetensors")
    gappy = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.4)
    for filled in (model.transform(gappy), model.transform(gappy[:3]), *model.draw(gappy, 1)):
        assert filled.eval(rule, engine="python").all()
