"""Measures what an unmerged adapter of rank 16 costs: its download beside the base, and the engine's time.

usage: variants.py BIN_DIR CHECKPOINT [--tokens 100,1400] [--rounds N] [--scratch DIR]

The adapter is seeded noise on every projection of the text model. The download is from the mock Hub, so
BIN_DIR needs `examples/serve`. It needs numpy and safetensors. One line of JSON is printed for each figure.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from convert import BUCKETS, install_packages
from safetensors.numpy import save_file
from trained import run

RANK = 16


def write_adapter(bundle: Path, folder: Path) -> int:
    """Gives its size in bytes."""
    noise, factors = np.random.default_rng(0), {}
    for name, tensor in json.loads((bundle / "tensors.json").read_bytes())["tensors"].items():
        if name.startswith("language_model.") and "proj" in name:
            (outputs, inputs), stem = tensor["shape"], f"base_model.model.{name.removesuffix('.weight')}"
            for side, shape in [("A", (RANK, inputs)), ("B", (outputs, RANK))]:
                factors[f"{stem}.lora_{side}.weight"] = noise.normal(0, 0.01, shape).astype(np.float16)
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": "all-linear"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return (folder / "adapter_model.safetensors").stat().st_size


def download(programs: Path, scratch: Path) -> dict[str, Any]:
    """Pulls the variant to beside its base."""
    serve: list[str | Path] = [programs / "examples/serve", "acme/models", "a" * 40, scratch / "hub"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as hub:
        assert hub.stdout
        os.environ.update(HF_ENDPOINT=hub.stdout.readline().strip(), HF_HOME=str(scratch / "hf"))
        try:
            pull = ["pull", "hf://acme/models/variant", "--json", "--out"]
            return run(programs / "d3pack", *pull, scratch / "app/variant")[0]
        finally:
            hub.kill()


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("bin_dir", type=Path)
    cli.add_argument("checkpoint", type=Path)
    cli.add_argument("--tokens", default="100,1400")
    cli.add_argument("--rounds", type=int, default=3)
    cli.add_argument("--scratch", type=Path)
    options = cli.parse_args()
    programs = options.bin_dir
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        scratch = Path(folder)
        base, variant, adapter = scratch / "app/base", scratch / "hub/variant", scratch / "adapter"
        install_packages([programs], scratch)
        convert = [programs / "d3pack", "convert", "--checkpoint", options.checkpoint, "--check", "none"]
        convert += ["--buckets", ",".join(map(str, BUCKETS)), "--json", "--out"]
        run(*convert, base)
        adapter_bytes = write_adapter(base, adapter)
        run(*convert, variant, "--adapter", adapter, "--unmerged")
        pulled = download(programs, scratch)
        print(json.dumps({"adapter_bytes": adapter_bytes} | {k: pulled[k] for k in pulled if "bytes" in k}))
        for _ in range(options.rounds):
            for bundle in (base, scratch / "app/variant"):
                flags = ["--backend", "native", "--tokens", options.tokens, "--runs", "1", "--json"]
                print(json.dumps({bundle.name: run(programs / "d3run", "bench", bundle, *flags)}), flush=True)


if __name__ == "__main__":
    main()
