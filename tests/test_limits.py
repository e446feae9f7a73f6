"""The limits on input are refused by name, in a process with little memory and processor time."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import heedful

CAPPED = """
import contextlib, io, json, resource, sys
import heedful, heedful.data.io.source
from heedful.cli.app import main
[getattr(heedful, name) for name in heedful.__all__]
heedful.data.io.source.MAX_INPUT_BYTES = 2**26  # so that the test need not unpack gigabytes
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
results = {}
for command in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as said:
        results[command] = main(command.split()), said.getvalue()
print(json.dumps(results))
"""
REFUSALS = {
    "forecast large.csv --horizon 1": "over the limit",
    "impute packed.csv.gz": "over the limit",
    "forecast wide.csv --horizon 1": "100,000 columns",
    "impute columns.csv": "1 to 2,000",
    "impute note.csv --out a.xlsx": "at most 32,767",
    "forecast typo.csv --horizon 1": "row 52",
    "forecast long.csv --horizon 1 --absent gap": "200,000,000 steps",
    "impute tall.csv --model m.safetensors --out a.xlsx": "do not fit on a sheet",
    "classify --train thin": "is a line",
    "forecast small.csv --horizon 99999999": "from 1 to 2,048",
    "regress small.csv --target y --window 99999999": "from 1 to 100,000",
    "embed small.csv --size 99999999": "--size",
    "classify --train labels.csv": "from 2 to 5,000",
    "generate --train labels.csv --context 99999999": "--context",
    "classify --train vast": "80,000,000 pixels",
    "denoise vast --out clean": "80,000,000 pixels",
    "classify --train claims.npy": "claims.npy",
    "draw --train wordy": "up to 200 words",
    "draw --shapes --text star --count 99999999 --out a.png": "from 1 to 100,000",
    "draw --train wordy --size 99999": "from 8 to 64",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    with open(folder / "large.csv", "wb") as stream:
        stream.truncate(5 * 2**30)
    (folder / "packed.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22) * 1000)
    days = "".join(f"2024-01-01 00:00:{at:02},{at % 7},{at % 3}\n" for at in range(50))
    texts = {
        "wide.csv": ("a," * 200_000 + "a\n") * 2,
        "columns.csv": ",".join(f"c{at}" for at in range(2001)) + f"\n{'1.5,' * 2000}1" * 9,
        "note.csv": f"date,y,x,note\n{days.strip()},{'a' * 40_000}\n",
        "small.csv": f"date,y,x\n{days}",
        "typo.csv": f"date,y,x\n{days}2204-01-01 00:00:00,1,1\n",
        "labels.csv": "text,label\n" + "".join(f"text {at},l{at // 2}\n" for at in range(12_000)),
        "wordy/0.txt": "word " * 100_000,
        "wordy/1.txt": "word",
    }
    for name in ("vast", "wordy", "thin"):
        (folder / name).mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text)
    Image.new("1", (12_000, 12_000)).save(folder / "vast/a.png")
    Image.new("1", (9000, 2)).save(folder / "thin/a.png")
    steps = np.cumsum(np.tile([1, 1, 1, 3300], 75_000))
    pd.DataFrame({"step": steps, "y": steps % 7 * 1.5}).to_csv(folder / "long.csv", index=False)
    (tall := pd.DataFrame({"a": np.arange(1_100_000) % 7 * 1.5})).to_csv(
        folder / "tall.csv", index=False
    )
    heedful.Imputer(budget=0.001).fit(tall[:30]).save(folder / "m.safetensors")
    for at in range(2):
        Image.new("L", (8, 8), at).save(folder / f"wordy/{at}.png")
    with open(folder / "claims.npy", "wb") as stream:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 10**3, 10**3)}
        np.lib.format.write_array_header_1_0(stream, header)
    command = [sys.executable, "-c", CAPPED, *REFUSALS]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.xdist_group("limits")
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("command", REFUSALS)
def test_refused(results, command):
    status, message = results[command]
    assert status == 2
    assert REFUSALS[command] in message
