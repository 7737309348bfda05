"""Finds how little calibration text does more harm than good, on really trained weights.

usage: scant_calibration.py BIN_DIR CHECKPOINT CALIBRATION CASES [--weights int8] [--only NAME,...]

Each row calibrates on the first questions of CALIBRATION, one to a request, or on text of little variety. It
gives the mean change on CASES, beside that of rounding to nearest. d3pack refuses the scantest of them, so
BIN_DIR needs a build with `MIN_TOKENS` at 0. One line of JSON is printed for each row.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
from recipes import answers, round_to_nearest
from trained import run


def calibrations(path: Path) -> dict[str, list[dict]]:
    requests = [json.loads(line) for line in path.read_text().splitlines()]
    singles = []
    for turn, request in enumerate(requests):
        questions = list(request["questions"].values())
        singles.append({"state": request["state"], "questions": {"q": questions[turn % len(questions)]}})
    late = {"late": {"type": "noul", "instructions": "Is it late?"}}
    return {f"{count} questions": singles[:count] for count in (1, 2, 4, 8, 16, 32)} | {
        "1 short question": [{"state": "The parcel is late.", "questions": late}],
        "60 with no state": [{"questions": late}] * 60,
        "60 short and alike": [{"state": f"Parcel {n} is late.", "questions": late} for n in range(60)],
    }


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("bin_dir", "checkpoint", "calibration", "cases"):
        cli.add_argument(name, type=Path)
    cli.add_argument("--weights", default="int8")
    cli.add_argument("--only", type=lambda names: names.split(","))
    options = cli.parse_args()
    rows = calibrations(options.calibration)
    with tempfile.TemporaryDirectory() as scratch:
        fp16, bundle, text = (Path(scratch) / name for name in ("fp16", "bundle", "text.jsonl"))
        convert = [options.bin_dir / "d3pack", "convert", "--checkpoint", options.checkpoint, "--json"]
        convert += ["--force", "--buckets", "512", "--check", "none", "--out"]
        run(*convert, fp16, "--weights", "fp16")
        expected = answers(options.bin_dir, fp16, options.cases)

        def report(**row: object) -> None:
            pairs = zip(expected, answers(options.bin_dir, bundle, options.cases), strict=True)
            mean = statistics.mean(float(np.abs(a - b).max()) for a, b in pairs)
            print(json.dumps(row | {"mean": float(f"{mean:.3g}")}), flush=True)

        for name in options.only or rows:
            text.write_text("".join(json.dumps(request) + "\n" for request in rows[name]))
            run(*convert, bundle, "--weights", options.weights, "--calibrate", text)
            listed = run(options.bin_dir / "d3run", "tokens", bundle, text)
            ids = [id_ for request in listed for prompt in request.values() for id_ in prompt]
            report(calibration=name, tokens=len(ids), distinct=len(set(ids)))
        round_to_nearest(bundle, fp16)
        report(calibration="none")


if __name__ == "__main__":
    main()
