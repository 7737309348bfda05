"""Times the CPU backends beside Transformers in fp32, on one checkpoint and its int8 bundle.

usage: engines.py D3RUN CHECKPOINT BUNDLE [--tokens 100,1400,3973] [--llama-cpp LLAMA_BENCH GGUF]
                  [--only-peer] [--rounds N]

It needs the packages of fixtures/requirements.txt. One line of JSON is printed for each measurement.
Each time is of one warm pass over one prompt. The executor runs the bundle's smallest graph, whose
cost does not depend on the prompt, and Transformers runs that length too.
`--llama-cpp` adds that engine, given its `llama-bench` built for this CPU and the same shape as a Q8_0 file.
It and the native engine's default take turns N times, and their medians are given.
`--only-peer` times just those two, and needs no package.
"""

import argparse
import functools
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path


def report(engine: str, tokens: int, seconds: float, peak_bytes: int | None) -> None:
    print(
        json.dumps({"engine": engine, "tokens": tokens, "s": round(seconds, 3), "peak_bytes": peak_bytes}),
        flush=True,
    )


def time_transformers(checkpoint: Path, lengths: list[int]) -> None:
    sys.path.insert(0, str(Path(__file__).parent.parent / "fixtures/models"))
    import torch
    from reference import Reference, last_hidden

    torch.set_grad_enabled(False)
    reference = Reference(checkpoint)

    def seconds(length: int) -> float:
        ids = torch.arange(length)[None] % 1000
        start = time.perf_counter()
        last_hidden(
            reference.model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, reference.causal
        )
        return time.perf_counter() - start

    seconds(min(lengths))
    for length in sorted(lengths):
        taken, usage = seconds(length), resource.getrusage(resource.RUSAGE_SELF)
        report(
            "transformers fp32", length, taken, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        )


def time_d3run(d3run: Path, bundle: Path, backend: str, precision: str, length: int) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    flags = ["--backend", backend, "--precision", precision, "--tokens", str(length), "--runs", "1"]
    printed = subprocess.run(
        [d3run, "bench", bundle, "--quiet", "--json", *flags], check=True, stdout=subprocess.PIPE
    )
    (row,) = json.loads(printed.stdout)["measurements"]
    return row["median_seconds"], row["peak_resident_bytes"]


def time_llama_cpp(bench: Path, gguf: Path, length: int) -> float:
    """Prompt processing alone, after that program's own warm-up."""
    flags = ["-p", str(length), "-n", "0", "-r", "1", "-t", str(os.cpu_count()), "-o", "json"]
    printed = subprocess.run([bench, "-m", gguf, *flags], check=True, capture_output=True)
    (row,) = json.loads(printed.stdout)
    return float(row["avg_ns"]) / 1e9


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("d3run", "checkpoint", "bundle"):
        cli.add_argument(name, type=Path)
    cli.add_argument("--tokens", default="100,1400,3973")
    cli.add_argument("--llama-cpp", type=Path, nargs=2, metavar=("LLAMA_BENCH", "GGUF"))
    cli.add_argument("--only-peer", action="store_true")
    cli.add_argument("--rounds", type=int, default=3)
    options = cli.parse_args()
    lengths = [int(length) for length in options.tokens.split(",")]
    bucket = json.loads((options.bundle / "registry.json").read_text())["recipe"]["buckets"][0]
    time_ours = functools.partial(time_d3run, options.d3run, options.bundle)
    for length in lengths:
        ours, peers = [], []
        for _ in range(options.rounds):
            ours.append(time_ours("native", "fp16", length))
            if options.llama_cpp:
                peers.append(time_llama_cpp(options.llama_cpp[0], options.llama_cpp[1], length))
        report("native fp16", length, *sorted(ours)[len(ours) // 2])
        if peers:
            report("llama.cpp", length, sorted(peers)[len(peers) // 2], None)
    if options.only_peer:
        return
    for length in lengths:
        report("native fp32", length, *time_ours("native", "fp32", length))
    report("mil fp16", bucket, *time_ours("mil", "fp16", bucket))
    time_transformers(options.checkpoint, [*lengths, bucket])


if __name__ == "__main__":
    main()
