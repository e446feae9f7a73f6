"""Properties over generated inputs. The examples are the same on every run."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import next_times, panel_of

import heedful
from heedful.data.io.writer import write_table
from heedful.data.tables.columns import Encoding
from heedful.nn import Stack, StackConfig, causal_mask, padding_mask

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
words = st.text("ab7 ,;|\t\"'=+-@é한\n", min_size=1, max_size=8).map(
    lambda text: f"{text}x".strip()
)
cents = st.integers(-(10**9), 10**9).map(lambda number: number / 100)
rows = st.lists(st.tuples(words, cents), min_size=2, max_size=12)


@seeded
@given(
    rows=rows,
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "\ufeff", "Sales report\n\n", "\n"]),
    commas=st.booleans(),
    packed=st.booleans(),
)
def test_a_table_reads_the_same_however_it_was_saved(
    write, rows, separator, ending, quoting, above, commas, packed
):
    stream = io.StringIO()
    cells = [(name, f"{value:.2f}".replace(".", "," if commas else ".")) for name, value in rows]
    writer = csv.writer(stream, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([("name", "value"), *((f"n{name}", value) for name, value in cells)])
    content = (above + stream.getvalue()).encode()
    table = heedful.read_table(write(gzip.compress(content) if packed else content))
    assert table.frame["name"].tolist() == [f"n{name}" for name, _ in rows]
    assert table.numbers("value").tolist() == [value for _, value in rows]


@seeded
@given(rows=rows, suffix=st.sampled_from([".csv", ".tsv.gz", ".jsonl", ".parquet", ".xlsx"]))
def test_what_is_written_reads_back(tmp_path, rows, suffix):
    frame = pd.DataFrame(rows, columns=["name", "value"])
    write_table(frame, path := tmp_path / f"a{suffix}")
    table = heedful.read_table(path)
    assert table.frame["name"].tolist() == frame["name"].tolist()
    assert table.numbers("value").tolist() == frame["value"].tolist()


@seeded
@given(content=st.binary(max_size=60) | st.text('a1,;"\n\r\t ', max_size=40).map(str.encode))
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx", ".parquet"])
def test_any_bytes_give_a_table_or_an_error_of_ours(write, content, suffix):
    try:
        table = heedful.read_table(write(content, f"a{suffix}"))
    except heedful.HeedfulError as error:
        message = str(error)
    else:
        message = table.source
    assert f"a{suffix}" in message


@seeded
@given(
    step=st.sampled_from(["15min", "h", "6h", "D", "B", "W-MON", "2W", "MS", "ME", "QS", "YE"]),
    start=st.dates(pd.Timestamp("1960").date(), pd.Timestamp("2060").date()),
    length=st.integers(20, 70),
    zone=st.sampled_from([None, "UTC", "Europe/Oslo"]),
    seed=st.integers(0, 99),
)
def test_times_go_on_as_pandas_has_them_whatever_the_order(step, start, length, zone, seed):
    times = pd.date_range(start, periods=length + 9, freq=step, tz=zone)
    frame = pd.DataFrame({"date": times[:length], "y": np.arange(length) % 5 * 1.5})
    panel = panel_of(frame.drop(index=length // 2).sample(frac=1, random_state=seed))
    assert next_times(panel, 9)["date"] == list(times[length:])
    assert np.flatnonzero(np.isnan(panel.series.values)).tolist() == [length // 2]


@seeded
@given(values=st.lists(cents | st.just(np.nan), min_size=2, max_size=40).filter(np.nansum))
def test_numbers_come_back_from_their_cells(values):
    column = pd.Series(values)
    encoding = Encoding.from_numbers("x", column, 16)
    cells, known = encoding.encode_cells(column), column.notna().to_numpy()
    assert np.array_equal(np.isfinite(cells), known)
    np.testing.assert_allclose(
        encoding.decode(cells[known], bounded=False)[column[known] >= 0], column[column >= 0]
    )
    bounded = encoding.decode(np.array([-1e6, 1e6]))
    assert column.min() <= bounded[0] <= bounded[1] <= column.max()


@seeded
@given(seen=st.lists(words, min_size=2, unique=True), asked=st.lists(words | st.none(), min_size=1))
def test_a_category_lights_its_own_channel_and_a_new_one_none(seen, asked):
    encoding = Encoding.fit("x", pd.Series(seen, dtype="string"))
    channels = encoding.encode(pd.Series(asked + seen[:1], dtype="string"))
    for label, row in zip(asked + seen[:1], channels, strict=True):
        expected = [np.nan if label is None else label == one for one in encoding.categories]
        np.testing.assert_array_equal(row, expected)


@seeded
@given(real=st.lists(st.booleans(), min_size=1, max_size=9), causal=st.booleans(), data=st.data())
def test_no_state_depends_on_a_token_that_its_masks_hide(real, causal, data):
    changed, real = data.draw(st.integers(0, len(real) - 1)), torch.tensor([real])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        stack = Stack(StackConfig(width=8, heads=2, layers=2, feed_forward=8, causal=causal))
        x = torch.randn(1, real.shape[1], 8, requires_grad=True)
    states = stack(x, padding_mask(real))
    allowed = real & causal_mask(real.shape[1]) if causal else real.expand(real.shape[1], -1)
    (reach,) = torch.autograd.grad(states[0, changed, 0], x)
    assert states.isfinite().all()
    assert torch.equal(
        reach[0].abs().sum(1) > 0, allowed[changed].index_fill(0, torch.tensor(changed), True)
    )
