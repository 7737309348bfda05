"""Times the CPU backends beside Transformers in fp32, on one checkpoint and its int8 bundle.

usage: engines.py D3RUN CHECKPOINT BUNDLE [--tokens 100,1400,3973] [--llama-cpp LLAMA_BENCH GGUF]
                  [--only-peer]

It needs the packages of fixtures/requirements.txt. One line of JSON is printed for each measurement.
Each time is of one warm pass over one prompt. The executor runs the bundle's smallest graph, whose
cost does not depend on the prompt, and Transformers runs that length too.
`--llama-cpp` adds that engine, given its `llama-bench` built for this CPU and the same shape as a Q8_0 file.
`--only-peer` times just it and the native engine's default, in turns, and needs no package.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path


def report(engine: str, tokens: int, seconds: float, peak_bytes: int | None) -> None:
    print(
        json.dumps({"engine": engine, "tokens": tokens, "s": round(seconds, 2), "peak_bytes": peak_bytes}),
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


def time_d3run(d3run: Path, bundle: Path, backend: str, precision: str, lengths: list[int]) -> None:
    flags = [
        "--backend",
        backend,
        "--precision",
        precision,
        "--tokens",
        ",".join(map(str, lengths)),
        "--runs",
        "1",
    ]
    printed = subprocess.run(
        [d3run, "bench", bundle, "--quiet", "--json", *flags], check=True, stdout=subprocess.PIPE
    )
    for row in json.loads(printed.stdout)["measurements"]:
        report(f"{backend} {precision}", row["size"], row["median_seconds"], row["peak_resident_bytes"])


def time_llama_cpp(bench: Path, gguf: Path, length: int) -> None:
    """Prompt processing alone, after that program's own warm-up."""
    flags = ["-p", str(length), "-n", "0", "-r", "1", "-t", str(os.cpu_count()), "-o", "json"]
    printed = subprocess.run([bench, "-m", gguf, *flags], check=True, capture_output=True)
    (row,) = json.loads(printed.stdout)
    report("llama.cpp", length, row["avg_ns"] / 1e9, None)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("d3run", "checkpoint", "bundle"):
        cli.add_argument(name, type=Path)
    cli.add_argument("--tokens", default="100,1400,3973")
    cli.add_argument("--llama-cpp", type=Path, nargs=2, metavar=("LLAMA_BENCH", "GGUF"))
    cli.add_argument("--only-peer", action="store_true")
    options = cli.parse_args()
    lengths = [int(length) for length in options.tokens.split(",")]
    bucket = json.loads((options.bundle / "registry.json").read_text())["recipe"]["buckets"][0]
    for length in lengths:
        time_d3run(options.d3run, options.bundle, "native", "fp16", [length])
        if options.llama_cpp:
            time_llama_cpp(options.llama_cpp[0], options.llama_cpp[1], length)
    if options.only_peer:
        return
    time_d3run(options.d3run, options.bundle, "native", "fp32", lengths)
    time_d3run(options.d3run, options.bundle, "mil", "fp16", [bucket])
    time_transformers(options.checkpoint, [*lengths, bucket])


if __name__ == "__main__":
    main()
