"""Run heedful and its peers in turn, each in a fresh process, and write the tables in the docs."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"
TEXT_RACES = ("translation_race", "shakespeare_race")  # the peer goes first, and sets the mark
WITH_PEERS = ("race", "m4", "five", "bikes", "parts", "engines", "predicting")
PUBLISHED_WITH_PEERS = ("writing", "memory", "xquad", "chronos", "explorer")
UNSUPERVISED_WITH_PEERS = ("imputing", "mapping", "denoising", "outliers", "balancing")
RBM_JOBS = ("rbm_epoch", "rbm_digits", "rbm_imputing")
VISION = ("digits", "fashion", "cifar", "drawing", "emoji", "many_pictures", "vit")
MULTI30K = ("multi30k", "multi30k_lstm", "multi30k_hour")
PREFIXES = {  # of the modules that hold each job
    **dict.fromkeys(("ett", *WITH_PEERS, "blended", "scale", "command"), ""),
    **dict.fromkeys((*TEXT_RACES, *MULTI30K, "shakespeare", "banking", "korean"), "text_"),
    **dict.fromkeys((*PUBLISHED_WITH_PEERS, "perplexity", "intents", "dialogues"), "published_"),
    **dict.fromkeys(
        (*UNSUPERVISED_WITH_PEERS, "codes", "blocks", "million", *RBM_JOBS), "unsupervised_"
    ),
    **dict.fromkeys(VISION, "vision_"),
    "verbs": "verbs_",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=PREFIXES)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data sets")
    parser.add_argument("--peers", help="the peers' Python; without it, tables are only printed")
    parser.add_argument("--rounds", type=int, default=1, help="turns each; tables give medians")
    parser.add_argument("--as-worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for job in options.jobs:
        if options.as_worker:
            side, path = options.as_worker
            module = import_module(f"benchmarks.{PREFIXES[job]}{side}")
            mark = [json.load(sys.stdin)] if job in TEXT_RACES and side == "ours" else []
            rows = getattr(module, job)(options.data, *mark)
            Path(path).write_text(json.dumps(rows, default=float), encoding="utf-8")
            continue
        sides = {"ours": sys.executable}
        if (
            job in (*WITH_PEERS, *PUBLISHED_WITH_PEERS, *UNSUPERVISED_WITH_PEERS, "vit")
            and options.peers
        ):
            sides["peers"] = options.peers
        if job in TEXT_RACES:
            sides = {"peers": options.peers or sys.executable} | sides
        turns = [{}]
        for side, python in [*sides.items()] * options.rounds:
            turns.append(run(python, side, job, options.data, turns[-1]))
        results = pd.concat(pd.DataFrame(list(rows.values()), list(rows)) for rows in turns[1:])
        table = markdown(results.groupby(level=0, sort=False).median())
        print(table, end="\n\n", flush=True)
        if options.peers:
            publish(job, table)


def run(python, side, job, data, before):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "rows.json")
        arguments = [job, "--data", data.resolve(), "--as-worker", side, path]
        command = [python, "-m", "benchmarks", *arguments]
        subprocess.run(command, cwd=ROOT, check=True, input=json.dumps(before), text=True)
        return json.loads(path.read_text(encoding="utf-8"))


def markdown(table):
    def cell(value):
        digits = 0 if value >= 100 or value % 1 == 0 else 1 if value >= 20 else 3
        return "" if pd.isna(value) else f"{value:,.{digits}f}"

    lines = [["", *table.columns], ["---", *["---:"] * table.shape[1]]]
    lines += [[name, *map(cell, row)] for name, row in table.iterrows()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(job, table):
    """Replace what stands between the job's two markers."""
    pattern = rf"(<!-- {job} -->\n).*?(<!-- end -->)"
    text = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(pattern, rf"\g<1>{table}\n\2", text, flags=re.S), encoding="utf-8")


if __name__ == "__main__":
    main()
