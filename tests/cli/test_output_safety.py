"""Outputs never replace what is read, and a broken stream never costs a result."""

import errno
import gc
import io
import os
import stat
import sys
from pathlib import Path

import pytest
from samples import stores

from heedful.cli.app import main
from heedful.engine.model_file import read_model, write_model
from heedful.errors import OutputError
from heedful.files import check_outputs, write_file_atomically

APPLY = ["forecast", "sales.csv", "--model", "m.safetensors"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs links and file modes")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    stores().to_csv("sales.csv", index=False)
    model.save("m.safetensors")


def make_failing_stream(error_number):
    class FailingFile(io.RawIOBase):
        def writable(self):
            return True

        def write(self, _):
            raise OSError(error_number, os.strerror(error_number))

    return io.TextIOWrapper(FailingFile(), "utf-8", write_through=True)


@posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(("flag", "name"), [("--out", "a.csv"), ("--report", "a.html")])
def test_an_output_linked_to_the_model_is_refused(link, flag, name, capsys):
    link("m.safetensors", name)
    assert main([*APPLY, flag, name]) == 2
    assert "is also an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "is_read"),
    [
        (["metadata.csv"], True),
        (["part-0.parquet"], True),
        (["model.safetensors", "config.json"], True),
        (["cat.txt", "cat.png"], True),
        (["labels.csv", "cat.png"], False),
        (["labels.txt", "cat.png"], False),
        (["model.safetensors", "cat.png"], False),
    ],
)
def test_a_file_that_is_read_with_its_directory_is_refused(names, is_read):
    (directory := Path("input")).mkdir()
    for name in names:
        (directory / name).touch()
    if is_read:
        with pytest.raises(OutputError, match="is also an input"):
            check_outputs([directory / names[0]], [directory])
    else:
        check_outputs([directory / names[0]], [directory])


def test_the_checkpoint_of_an_interrupted_run_is_kept(capsys):
    (checkpoint := Path("n.safetensors.checkpoint")).write_bytes(b"hours of training")
    assert main([*APPLY, "--save", "n.safetensors"]) == 2
    assert "Add --resume" in capsys.readouterr().err
    assert checkpoint.read_bytes() == b"hours of training"
    checkpoint.unlink()
    assert main([*APPLY, "--save", "n.safetensors"]) == 0


def test_an_output_that_is_open_in_excel_is_refused_first(monkeypatch):
    def open_unless_locked(path, *arguments, open_file=os.open, **options):
        if Path(path).suffix == ".xlsx" and Path(path).parent == Path():
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_file(path, *arguments, **options)

    Path("a.xlsx").touch()
    monkeypatch.setattr(os, "open", open_unless_locked)
    with pytest.raises(OutputError, match="open in another program"):
        check_outputs([Path("a.xlsx")], [])


@posix
def test_a_draft_has_the_permissions_of_its_destination():
    Path("ordinary").mkdir()
    Path("private.csv").touch(0o600)
    with write_file_atomically("private.csv") as draft:
        assert draft.parent.stat().st_mode == Path("ordinary").stat().st_mode
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600


def test_info_prints_into_a_cp1252_pipe(monkeypatch):
    header, tensors = read_model("m.safetensors")
    write_model("k.safetensors", header | {"summary": {"trained on": "매출"}}, tensors)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["info", "k.safetensors"]) == 0
    assert "매출" in sys.stdout.buffer.getvalue().decode()


@pytest.mark.parametrize("error_number", [errno.EPIPE, errno.ENOSPC, errno.EBADF])
def test_a_failing_standard_error_leaves_the_result(error_number, monkeypatch):
    monkeypatch.setattr(sys, "stderr", make_failing_stream(error_number))
    assert main([*APPLY, "--out", "a.csv"]) == 0
    assert len(Path("a.csv").read_text().splitlines()) == 1 + 3 * 7


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EFBIG])
def test_a_failing_standard_output_is_status_2(error_number, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdout", make_failing_stream(error_number))
    assert main(APPLY) == 2
    assert "Error: Cannot write the result" in capsys.readouterr().err
    gc.collect()
    assert not sys.stdout.closed
