"""Measures drift on really trained weights, and fails if a default conversion of them does not pass.

usage: trained.py BIN_DIR [--sizes 135M,360M] [--search MEAN] [--scratch DIR]

For each size it converts with default flags, verifies at `full` against the source, and measures 50 Debian
cases with `--cases`. The first size is then converted with `--keep-fp16 auto` for the tolerance MEAN on those
cases, measured on 50 others, and reproduced.
One line of JSON is printed for each step. It needs what trained_checkpoint.py and debian_cases.py do.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import debian_cases
import trained_checkpoint

CASES, OWN_SEED, OTHER_SEED = 50, 7, 8


def run(*command: str | Path) -> list[dict[str, Any]]:
    """The lines of JSON of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stderr[-3000:]}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def step(name: str, *command: str | Path) -> None:
    start = time.perf_counter()
    (printed,) = run(*command, "--json")
    print(
        json.dumps({"step": name, "s": round(time.perf_counter() - start), "drift": printed.get("drift")}),
        flush=True,
    )


def fp16_share(bundle: Path) -> float:
    tensors = json.loads((bundle / "tensors.json").read_bytes())["tensors"]
    projections = [tensor for name, tensor in tensors.items() if name.endswith("_proj.weight")]
    kept = [tensor for tensor in projections if tensor["type"] == "fp16"]
    return sum(math.prod(t["shape"]) for t in kept) / sum(math.prod(t["shape"]) for t in projections)


def measure(programs: Path, size: str, folder: Path, own: Path, other: Path, search: str | None) -> None:
    d3pack, source, bundle, wide = programs / "d3pack", folder / size, folder / "int8", folder / "fp16"
    trained_checkpoint.write(size, source)
    convert: list[str | Path] = [d3pack, "convert", "--checkpoint", source, "--force", "--out"]
    verify: list[str | Path] = [d3pack, "verify", bundle, "--checkpoint", source]
    step(f"{size}: convert", *convert, bundle)
    step(f"{size}: verify --check full", *verify, "--check", "full")
    step(f"{size}: verify --cases", *verify, "--cases", own)
    step(f"{size}: convert --weights fp16", *convert, wide, "--weights", "fp16")
    if search:
        strict: list[str | Path] = [*convert, bundle, "--cases", own, "--tolerance", search]
        step(f"{size}: with --keep-fp16 auto", *strict, "--keep-fp16", "auto")
        print(json.dumps({"step": f"{size}: share in fp16", "share": fp16_share(bundle)}), flush=True)
        step(f"{size}: on other cases", *verify, "--cases", other, "--tolerance", "1")
        step(f"{size}: reproduce", d3pack, "reproduce", bundle, "--checkpoint", source)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("bin_dir", type=Path)
    cli.add_argument("--sizes", default="135M,360M")
    cli.add_argument("--search", default="0.007", metavar="MEAN")
    cli.add_argument("--scratch", type=Path)
    options = cli.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        own, other, work = (Path(scratch) / name for name in ("own.jsonl", "other.jsonl", "work"))
        own.write_text(debian_cases.cases(CASES, OWN_SEED))
        other.write_text(debian_cases.cases(CASES, OTHER_SEED))
        for index, size in enumerate(options.sizes.split(",")):
            measure(options.bin_dir, size, work, own, other, None if index else options.search)
            shutil.rmtree(work)


if __name__ == "__main__":
    main()
