"""Write a tiny model of each estimator in the current format, with what it gives.

Run it as `python tests/saved/make.py` when the format changes. It replaces no file.
"""

import contextlib
import gzip
import json
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

sys.path.insert(0, str(Path(__file__).parent.parent))

from jobs import JOBS
from published import build

import heedful
from heedful.engine.model_file import FORMAT
from heedful.engine.training import Schedule
from heedful.vision.classify import estimator as classify_estimator
from heedful.vision.generate import estimator as generate_estimator

TINY = {"width": 16, "heads": 2, "layers": 1, "feed_forward": 16}


def coarsen(model):
    """Large matrices keep only their largest entries, all of one size, so that files pack well."""
    for weight in model.module_.parameters():
        if weight.numel() > 1000 and (size := weight.abs().flatten().quantile(0.97)) > 0:
            weight.data = torch.where(weight.abs() >= size, 2 * size * weight.sign(), 0).detach()


def main(scratch):
    def published(kind):
        build(kind, Path(kind))
        return [kind]

    (folder := Path(__file__).resolve().parent / str(FORMAT)).mkdir(exist_ok=True)
    for name, job in JOBS.items():
        if (target := folder / f"{name}.safetensors.gz").exists():
            continue
        with contextlib.chdir(scratch):
            model = job.new(published, precision="float32").fit(*job.data())
        coarsen(model)
        model.save(path := scratch / "a.safetensors")
        target.write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        result = job.result(heedful.load(path).set_params(precision="float32"))
        (folder / f"{name}.json").write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        warnings.catch_warnings(action="ignore"),
        patch.object(Schedule, "compute_progress", lambda _, step, __: step / 30),
        patch.object(classify_estimator, "STACK", replace(classify_estimator.STACK, **TINY)),
        patch.object(generate_estimator, "_STACK", replace(generate_estimator._STACK, **TINY)),
    ):
        main(Path(scratch))
