"""Measures what `d3pack tune` learns about Debian's packages, and its time beside `eval` of the same sheet.

usage: tuning.py BIN_DIR CHECKPOINT [--seeds 1,2]

CHECKPOINT should be trained, as trained_checkpoint.py's is. The question is a package's section, from its
name and summary. It is tuned on 300 packages and tested on 200 others, and then tuned on shuffled labels.
One line of JSON is printed for each seed. It needs what trained.py does.
"""

import argparse
import csv
import json
import random
import re
import subprocess
import tempfile
import time
from operator import itemgetter
from pathlib import Path
from typing import Any

from convert import empty_cache, install_packages
from debian_cases import SECTIONS, packages
from trained import run

TUNING_ROWS, TEST_ROWS = 300, 200
FP16_CHECK = re.compile(r"in fp16 on \d+ prompts, in (?:(\d+)m )?([\d.]+)s")


def unrelated_packages() -> list[dict[str, str]]:
    """No two are built from one source, or a test row could all but repeat a tuning row."""
    by_origin = {}
    for package in sorted(packages(), key=itemgetter("Package")):
        origin, _, _version = (package.get("Source") or package["Package"]).partition(" ")
        by_origin[origin] = package
    return list(by_origin.values())


def write_sheets(folder: Path, seed: int) -> None:
    chance = random.Random(seed)
    chosen = chance.sample(unrelated_packages(), TUNING_ROWS + TEST_ROWS)
    rows = [[package["Package"], package["Description"], package["Section"]] for package in chosen]
    tuning = rows[:TUNING_ROWS]
    others = chance.sample(tuning, len(tuning))
    shuffled = [[*row[:2], other[2]] for row, other in zip(tuning, others, strict=True)]
    for name, own in [("tuning", tuning), ("test", rows[TUNING_ROWS:]), ("shuffled", shuffled)]:
        with open(folder / f"{name}.csv", "w", newline="", encoding="utf-8") as sheet:
            csv.writer(sheet).writerows([["Package", "Summary", "section"], *own])
    question = {"type": "choice", "instructions": "What is this package about?", "criteria": SECTIONS}
    (folder / "questions.json").write_text(json.dumps({"section": question}))


def measure(d3pack: Path, folder: Path) -> dict[str, Any]:
    def call(verb: str, bundle: str, sheet: str, *flags: str) -> dict[str, Any]:
        """The question's figures, and the seconds in and apart from any fp16 check."""
        command = [str(d3pack), verb, bundle, f"{sheet}.csv", "--questions", "questions.json", "--json"]
        command += ["--state", "Package,Summary", *flags]
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - start
        check = sum(60 * int(minutes or 0) + float(rest) for minutes, rest in FP16_CHECK.findall(done.stderr))
        printed = json.loads(done.stdout)
        (figures,) = printed.get("bundle", printed)["by_question"]
        return {**figures, "s": round(seconds - check, 1), "fp16_check_s": check}

    def only(figures: dict[str, Any], *keys: str) -> dict[str, Any]:
        return {key: figures[key] for key in keys}

    empty_cache(folder)
    scores = ("baseline", "accuracy", "calibration_error")
    out = ("--out", "tuned", "--force")
    return {
        "eval": only(call("eval", "base", "tuning"), "s"),
        "tune": only(call("tune", "base", "tuning", *out), "s", "fp16_check_s", "fp16_change", "after"),
        "untuned": only(call("eval", "base", "test"), *scores),
        "tuned": only(call("eval", "tuned", "test"), *scores),
        "shuffled": only(call("tune", "base", "shuffled", *out), "fit", "beats_baseline"),
    }


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("bin_dir", type=Path)
    cli.add_argument("checkpoint", type=Path)
    cli.add_argument("--seeds", default="1,2")
    options = cli.parse_args()
    d3pack = options.bin_dir.resolve() / "d3pack"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        install_packages([options.bin_dir], folder)
        run(d3pack, "convert", "--checkpoint", options.checkpoint, "--json", "--out", folder / "base")
        for seed in map(int, options.seeds.split(",")):
            write_sheets(folder, seed)
            print(json.dumps({"seed": seed} | measure(d3pack, folder)), flush=True)


if __name__ == "__main__":
    main()
