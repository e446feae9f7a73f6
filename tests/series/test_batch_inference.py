import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from jobs import JOBS
from samples import stores

import heedful
from heedful.cli.app import main
from heedful.engine import ray_tasks
from heedful.engine.ray_tasks import _attempt_task, connect_to_ray
from heedful.errors import DataError, HeedfulWarning, OptionError, OutputError
from heedful.series.data import buckets

pytestmark = [
    pytest.mark.xdist_group("ray"),
    pytest.mark.filterwarnings(  # Ray warns of its own options, and leaves its log files open
        "ignore::DeprecationWarning:ray",
        "ignore::ResourceWarning",
        "ignore::pytest.PytestUnraisableExceptionWarning",
    ),
]
NAMES = ["007", "7", "NA", "d", "e", "f"]


@pytest.fixture(scope="module")
def address():
    if find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    with connect_to_ray():
        import ray

        yield ray.get_runtime_context().gcs_address


@pytest.fixture
def sales(tmp_path, monkeypatch):
    """Each series lies in all the files. All but `f` stopped long ago, or a day ago."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(buckets, "CELLS", 400)
    frame = stores(NAMES)
    ends = frame["store"].map({"007": 30, "7": 30, "NA": 1, "d": 1, "e": 30, "f": 0})
    frame = frame[frame["date"] <= frame["date"].max() - pd.to_timedelta(ends, "D")]
    os.mkdir("sales")
    for month, rows in frame.groupby(frame["date"].dt.month):
        rows.to_parquet(f"sales/{month}.parquet")
    return frame


def in_order(frame):
    return frame.sort_values(["store", "date"], ignore_index=True)


@pytest.mark.slow
def test_a_ray_of_our_own_is_on_loopback_and_reports_nothing(address):
    from ray._common.usage.usage_lib import usage_stats_enabled

    assert address.startswith("127.0.0.1:")
    assert not usage_stats_enabled()
    assert os.path.exists(os.path.expanduser("~/ray_bootstrap_config.yaml"))


@pytest.mark.slow
def test_the_result_is_that_of_one_table(address, sales, model):
    with pytest.warns(HeedfulWarning) as caught:
        rows, whole = heedful.predict_folder(model, "sales", "next"), model.predict(sales)
    assert "stale" in " ".join(str(one.message) for one in caught[:-2])
    assert rows == len(whole) == 3 * 7 + 2  # The two late series get one more day each.
    assert len(os.listdir("next")) > 1
    pd.testing.assert_frame_equal(in_order(pd.read_parquet("next")), in_order(whole), rtol=1e-4)


@pytest.mark.usefixtures("hasty")
@pytest.mark.slow
def test_regression_from_folders_named_by_id(address, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "CELLS", 200)
    (runs,) = (job := JOBS["SeriesRegressor"]).data()
    runs.to_parquet(tmp_path / "runs", partition_cols=["store"])
    heedful.predict_folder(model := job.new().fit(runs), tmp_path / "runs", tmp_path / "out")
    result, whole = pd.read_parquet(tmp_path / "out"), model.predict(runs)
    pd.testing.assert_frame_equal(in_order(result), in_order(whole), rtol=1e-4)


@pytest.mark.slow
def test_a_fault_in_one_series_leaves_no_output(address, sales, model):
    sales.tail(1).to_parquet("sales/again.parquet")
    with pytest.raises(DataError, match="--aggregate"):
        heedful.predict_folder(model, "sales", "next")
    assert os.listdir() == ["sales"]


def test_no_task_starts_work_after_an_error(tmp_path):
    def fail(number):
        raise DataError("bad cell")

    assert _attempt_task(str, 0, tmp_path) == "0"
    assert isinstance(_attempt_task(fail, 1, tmp_path), DataError)
    assert _attempt_task(str, 2, tmp_path) is None


def test_a_task_whose_worker_always_dies_is_not_retried_for_ever(tmp_path):
    for _ in range(3):
        with pytest.raises(SystemExit):
            _attempt_task(sys.exit, 0, tmp_path)
    assert "died 3 times" in str(_attempt_task(sys.exit, 0, tmp_path))


def test_a_scratch_write_failure_is_an_output_error(sales, tmp_path):
    plan = buckets.Buckets.plan(Path("sales"), "store", tmp_path / "missing")
    with pytest.raises(OutputError, match=r"Cannot write .*0\.arrow"):
        plan.partition_chunk(0)


@pytest.mark.parametrize("address", ["", " "])
def test_an_empty_ray_address_means_a_private_ray(address, monkeypatch):
    def stop_before_starting(home):
        raise SystemExit

    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr(ray_tasks, "find_spec", lambda name: name)
    monkeypatch.setattr(ray_tasks, "_private", stop_before_starting)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(SystemExit), connect_to_ray():
        pass


@pytest.mark.parametrize(
    ("version", "expected"), [((3, 14), "needs the extra"), ((3, 15), r"needs Python 3\.14")]
)
def test_a_missing_ray_is_explained(version, expected, monkeypatch):
    monkeypatch.setattr(ray_tasks, "find_spec", lambda name: None)
    monkeypatch.setattr(ray_tasks, "sys", SimpleNamespace(version_info=version))
    with pytest.raises(OptionError, match=expected):
        heedful.predict_folder(heedful.Forecaster(1), "sales", "next")


def test_no_file_is_left_out_in_silence(sales, tmp_path):
    os.rename("sales/1.parquet", "sales/1.PARQ")
    Path("sales/_SUCCESS").touch()
    plan = buckets.Buckets.plan(Path("sales"), "store", tmp_path)
    assert sum(map(len, plan.pieces)) == 5
    sales.to_csv("sales/more.csv")
    with pytest.raises(DataError, match=r"more\.csv would be left out"):
        buckets.Buckets.plan(Path("sales"), "store", tmp_path)


@pytest.mark.slow
def test_the_command_joins_the_cluster_in_ray_address(address, sales, model):
    import ray

    model.save("m.safetensors")
    jobs, command = (
        len(ray._private.state.jobs()),
        "forecast sales --model m.safetensors --engine ray",
    )
    assert main(command.split()) == 2
    arguments = [
        sys.executable,
        "-m",
        "heedful",
        *command.split(),
        "--out",
        "next",
        "--horizon",
        "2",
    ]
    subprocess.run(arguments, env=os.environ | {"RAY_ADDRESS": address}, check=True, timeout=200)
    assert len(pd.read_parquet("next")) == 3 * 2 + 2  # The two late series get one more day each.
    assert len(ray._private.state.jobs()) == jobs + 1
