"""Times `d3pack convert` and `d3pack verify` beside the cost of only hashing and copying the same bytes.

usage: convert.py BIN_DIR CHECKPOINT... [--runs N] [--check LEVEL] [--flags FLAGS] [--beside BIN_DIR]
                  [--baseline COMMAND] [--scratch DIR]

LEVEL is the conversion's own check: by default `none`, as the floor and the baseline check nothing.
FLAGS are more of its flags. `--beside` names another build to time in turn with this one.
Start-up is `d3run tokens` on one short request, and a warm `d3run ask` of it on the native engine.
COMMAND is another converter, such as conventional.py, run once for each text bucket of the first checkpoint;
{config}, {length} and {out} in it are filled in. One line of JSON is printed for each checkpoint. Times are
medians with the page cache warm and d3pack's own empty, and memory is the largest resident size.
"""

import argparse
import hashlib
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

BUCKETS = (1536, 4096)


def run(*command: str | Path) -> tuple[float, int]:
    """The seconds and the peak resident bytes of a command that must succeed."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def empty_cache(scratch: Path) -> None:
    """Later commands get a cache with only the Python packages, whose installation is not timed."""
    cache = scratch / "cache"
    cache.mkdir(exist_ok=True)
    os.environ["D3PACK_CACHE"] = str(cache)
    for part in cache.iterdir():
        if part.name != "python":
            shutil.rmtree(part)


def install_packages(builds: Iterable[Path], scratch: Path) -> None:
    empty_cache(scratch)
    for programs in builds:
        run(programs / "d3pack", "convert", "--size", "demo", "--dry-run")


def timed(work: Callable[[Path], object], files: Iterable[Path]) -> float:
    start = time.perf_counter()
    for file in files:
        work(file)
    return time.perf_counter() - start


def sha256(file: Path) -> None:
    digest, block = hashlib.sha256(), bytearray(256 << 10)
    with file.open("rb", buffering=0) as source:
        while length := source.readinto(block):
            digest.update(memoryview(block)[:length])


def measure(programs: Path, checkpoint: Path, flags: list[str], scratch: Path) -> dict[str, float]:
    d3pack, bundle, copy = programs / "d3pack", scratch / "bundle", scratch / "copy"
    sources = [file for file in checkpoint.iterdir() if file.is_file()]
    timed(sha256, sources)
    hash_source = timed(sha256, sources)
    buckets = ",".join(map(str, BUCKETS))
    empty_cache(scratch)
    convert, convert_memory = run(
        d3pack,
        "convert",
        "--checkpoint",
        checkpoint,
        "--buckets",
        buckets,
        *flags,
        "--out",
        bundle,
    )
    records = json.loads((bundle / "registry.json").read_text())["files"]
    distinct = list({record["sha256"]: bundle / path for path, record in records.items()}.values())
    # Otherwise the steps below would wait on the writing back of this one.
    os.sync()
    timed(sha256, distinct)
    hash_bundle = timed(sha256, distinct)
    verify, _ = run(d3pack, "verify", bundle, "--check", "none")
    request = scratch / "request.json"
    request.write_text(json.dumps({"state": "It is down.", "questions": {"q": {"type": "noul"}}}))
    starts = {
        f"{verb}_s": statistics.median(
            run(programs / "d3run", verb, bundle, request, *own)[0] for _ in range(5)
        )
        for verb, own in (("tokens", []), ("ask", ["--backend", "native"]))
    }
    copy.mkdir()
    copy_bundle = timed(lambda file: shutil.copyfile(file, copy / str(distinct.index(file))), distinct)
    figures = {
        "convert_s": convert,
        "floor_s": hash_source + copy_bundle,
        "convert_peak_bytes": convert_memory,
        "verify_s": verify,
        **starts,
        "hash_bundle_s": hash_bundle,
        "distinct_bytes": sum(file.stat().st_size for file in distinct),
        "copied_bytes": sum(record["bytes"] for record in records.values()),
        "largest_graph_bytes": max(r["bytes"] for path, r in records.items() if path.endswith(".mlmodel")),
    }
    shutil.rmtree(bundle)
    shutil.rmtree(copy)
    os.sync()
    return figures


def baseline(command: str, checkpoint: Path, scratch: Path) -> dict[str, Any]:
    runs = []
    for length in BUCKETS:
        out = scratch / f"baseline_{length}.mlpackage"
        slots = {"config": checkpoint / "config.json", "length": length, "out": out}
        runs.append(run(*(word.format(**slots) for word in shlex.split(command))))
        shutil.rmtree(out, ignore_errors=True)
    return {
        "baseline_s": [round(seconds, 1) for seconds, _ in runs],
        "baseline_peak_bytes": max(m for _, m in runs),
    }


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("bin_dir", type=Path)
    cli.add_argument("checkpoints", type=Path, nargs="+")
    cli.add_argument("--runs", type=int, default=3)
    cli.add_argument("--check", default="none")
    cli.add_argument("--flags", default="")
    cli.add_argument("--beside", type=Path, action="append", default=[])
    cli.add_argument("--baseline")
    cli.add_argument("--scratch", type=Path)
    options = cli.parse_args()
    builds, flags = (
        [options.bin_dir, *options.beside],
        ["--check", options.check, *shlex.split(options.flags)],
    )
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        install_packages(builds, Path(scratch))
        for checkpoint in options.checkpoints:
            rounds = [
                [measure(programs, checkpoint, flags, Path(scratch)) for programs in builds]
                for _ in range(options.runs)
            ]
            for programs, *runs in zip(builds, *rounds, strict=True):
                figures = {key: round(statistics.median(run[key] for run in runs), 2) for key in runs[0]}
                figures["convert_peak_bytes"] = max(run["convert_peak_bytes"] for run in runs)
                setting = {"build": str(programs), "checkpoint": checkpoint.name, "flags": shlex.join(flags)}
                print(json.dumps(setting | figures), flush=True)
        if options.baseline:
            print(json.dumps(baseline(options.baseline, options.checkpoints[0], Path(scratch))))


if __name__ == "__main__":
    main()
