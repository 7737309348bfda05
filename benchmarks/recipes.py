"""Sets the recipes side by side on really trained weights.

usage: recipes.py BIN_DIR CHECKPOINT CALIBRATION CASES [--only NAME,...] [--scratch DIR]

Each recipe is converted unchecked and asked the CASES on the native engine in fp32, beside fp16 weights,
which hold a bf16 source all but exactly. `int4 nearest` is no recipe of d3pack's: it is the int4 bundle with
its 4-bit values rounded to nearest again here, to show what calibration gains.
One line of JSON is printed for each. trained_checkpoint.py and debian_cases.py write the inputs.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from trained import run


def round_to_nearest(bundle: Path, fp16: Path) -> None:
    """Replaces every integer of `bundle` by the nearest to the value in `fp16`."""

    def mapped(folder: Path, file: str, offset: int, dtype: str, count: int) -> NDArray[np.float32]:
        (path,) = folder.glob(file)
        path.chmod(0o644)
        return np.memmap(path, dtype, "r+", offset, (count,))

    tensors, exact = (json.loads((at / "tensors.json").read_bytes())["tensors"] for at in (bundle, fp16))
    for name, tensor in tensors.items():
        if "scales_offset" not in tensor or ".layers." not in name:
            continue
        (rows, columns), is_int4 = tensor["shape"], tensor["type"] == "int4"
        count = rows * columns
        block, most = (16, 7) if is_int4 else (columns, 127)
        values = mapped(fp16, exact[name]["file"], exact[name]["offset"], "<f2", count).astype(np.float32)
        scales = mapped(bundle, tensor["file"], tensor["scales_offset"], "<f2", count // block)[:, None]
        steps = np.divide(values.reshape(-1, block), np.where(scales == 0, 1, scales))
        integers = np.rint(steps).clip(-most - is_int4, most).astype(np.int8).ravel()
        packed = integers[::2] & 15 | integers[1::2] << 4 if is_int4 else integers
        mapped(bundle, tensor["file"], tensor["offset"], "i1", len(packed))[:] = packed


def answers(programs: Path, bundle: Path, cases: Path) -> list[NDArray[np.float64]]:
    flags = ["--backend", "native", "--precision", "fp32", "--no-file-check"]
    found = (a for r in run(programs / "d3run", "ask", bundle, cases, *flags) for a in r["answers"].values())
    return [
        np.array([a["noul"], 1 - a["noul"]] if "noul" in a else [*a["probabilities"].values()]) for a in found
    ]


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("bin_dir", "checkpoint", "calibration", "cases"):
        cli.add_argument(name, type=Path)
    cli.add_argument("--only", type=lambda names: names.split(","))
    cli.add_argument("--scratch", type=Path)
    options = cli.parse_args()
    own = ["--calibrate", str(options.calibration)]
    recipes = {
        "int8": [],
        "int8 builtin": ["--calibrate", "builtin"],
        "int8 own": own,
        "compact": ["--layout", "compact"],
        "compact own": ["--layout", "compact", *own],
        "int4 builtin": ["--layout", "compact", "--weights", "int4"],
        "int4 own": ["--layout", "compact", "--weights", "int4", *own],
        "int4 nearest": ["--layout", "compact", "--weights", "int4"],
    }
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        fp16, bundle = Path(scratch) / "fp16", Path(scratch) / "bundle"
        convert = [
            options.bin_dir / "d3pack",
            "convert",
            "--checkpoint",
            options.checkpoint,
            "--json",
            "--force",
        ]
        convert += ["--buckets", "1536", "--check", "none", "--out"]
        run(*convert, fp16, "--weights", "fp16")
        expected = answers(options.bin_dir, fp16, options.cases)
        for name in options.only or recipes:
            start = time.perf_counter()
            run(*convert, bundle, *recipes[name])
            seconds = round(time.perf_counter() - start)
            if name.endswith("nearest"):
                round_to_nearest(bundle, fp16)
            pairs = list(zip(expected, answers(options.bin_dir, bundle, options.cases), strict=True))
            changes = [float(np.abs(a - b).max()) for a, b in pairs]
            leads = [np.diff(np.sort(a)[-2:])[0] for a, b in pairs if a.argmax() != b.argmax()]
            figures = {
                "mean": round(statistics.mean(changes), 4),
                "max": round(max(changes), 3),
                "flips": len(leads),
            }
            decisive = sum(bool(lead > 0.2) for lead in leads)
            print(
                json.dumps({"recipe": name, "s": seconds, **figures, "decisive_flips": decisive}), flush=True
            )


if __name__ == "__main__":
    main()
