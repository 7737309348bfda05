"""Tries input past each limit under a cap on memory and time, and usual input beside ten times as much.

usage: limits.py BIN_DIR

It uses the demo model, and needs Linux and ffmpeg. One line of JSON is printed for each case, and the exit
status is 1 if anything was not refused, or not answered.
"""

import json
import os
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

MEMORY_CAP = 1 << 30
SECONDS_CAP = 10
QUESTIONS = {"q": {"type": "noul", "instructions": "Is it urgent?"}}
DEMO = Path(__file__).parent.parent / "demo/checkpoint"

Command = list[str | Path]


def measure(command: Command, status: int, says: str = "") -> dict[str, float]:
    """Only a refusal runs under the caps."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))

    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=log, stderr=log, preexec_fn=cap if status else None)
        _, ended, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        said = log.read().decode(errors="replace")
    if os.waitstatus_to_exitcode(ended) != status or says not in said:
        sys.exit(f"{command} ended with {ended}, saying:\n{said[-2000:]}")
    return {"s": round(seconds, 2), "peak_mb": round(usage.ru_maxrss * 1024 / 1e6)}


class Cases:
    """Each method writes its input, and gives the command that reads it."""

    def __init__(self, programs: Path, folder: Path) -> None:
        self.programs, self.folder = programs, folder
        self.bundle = folder / "bundle"
        measure(self.convert("--size", "demo", "--buckets", "32768", out=self.bundle), 0)

    def convert(self, *flags: str | Path, out: Path | None = None) -> Command:
        output: Command = ["--check", "none", "--force", "--out", out or self.folder / "other"]
        return [self.programs / "d3pack", "convert", *flags, *output]

    def ask(self, before: str = "", megabytes: int = 0, **request: Any) -> Command:
        """`before` is raw JSON text, and `megabytes` the size of a key that is read but not used."""
        with (self.folder / "request.json").open("w") as file:
            file.write('{"meta_unused": "')
            file.writelines("x" * 1_000_000 for _ in range(megabytes))
            file.write(f'", {before}{json.dumps({"questions": QUESTIONS, **request})[1:]}')
        return [self.programs / "d3run", "ask", self.bundle, file.name]

    def request_megabytes(self, megabytes: int) -> Command:
        return self.ask(megabytes=megabytes)

    def json_depth(self, depth: int) -> Command:
        return self.ask(before=f'"state": {"[" * depth}{"]" * depth}, ')

    def image_megapixels(self, megapixels: int) -> Command:
        def chunk(content: bytes) -> bytes:
            return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

        side, packer = round(1000 * megapixels**0.5), zlib.compressobj(1)
        rows = b"".join(packer.compress(bytes(1 + side)) for _ in range(side)) + packer.flush()
        chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT" + rows, b"IEND"]
        (self.folder / "image.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
        return self.ask(images=["image.png"])

    def video_seconds(self, seconds: int) -> Command:
        source = ["-f", "lavfi", "-i", f"testsrc=duration={seconds}:size=160x96:rate=4", "-c:v", "mpeg4"]
        subprocess.run(["ffmpeg", "-v", "error", "-y", *source, self.folder / "video.mp4"], check=True)
        return self.ask(videos=["video.mp4"])

    def bucket_tokens(self, tokens: int) -> Command:
        return self.convert("--size", "demo", "--buckets", str(tokens), "--patches", "none")

    def tensor_gigabytes(self, gigabytes: int) -> Command:
        """Enough attention heads that each query projection has this size, in a sparse file."""
        checkpoint = shutil.copytree(DEMO, self.folder / "checkpoint", dirs_exist_ok=True)
        config = json.loads((DEMO / "config.json").read_text())
        text = config["text_config"]
        query_bytes = 4 * text["num_attention_heads"] * text["head_dim"] * text["hidden_size"]
        factor = gigabytes * 10**9 // query_bytes
        text["num_attention_heads"] *= factor
        (checkpoint / "config.json").write_text(json.dumps(config))
        with (DEMO / "model.safetensors").open("rb") as file:
            header, end = json.loads(file.read(int.from_bytes(file.read(8), "little"))), 0
        header.pop("__metadata__", None)
        for name, tensor in header.items():
            length = tensor["data_offsets"][1] - tensor["data_offsets"][0]
            for axis, projection in enumerate(("q_proj", "o_proj")):
                if name.endswith(f"self_attn.{projection}.weight"):
                    tensor["shape"][axis] *= factor
                    length *= factor
            tensor["data_offsets"], end = [end, end + length], end + length
        with (checkpoint / "model.safetensors").open("wb") as output:
            encoded = json.dumps(header).encode()
            output.truncate(output.write(struct.pack("<Q", len(encoded)) + encoded) + end)
        return self.convert("--checkpoint", checkpoint)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        cases = Cases(Path(sys.argv[1]), Path(folder))
        # A usual size, and one past the limit. Large tensors are measured by convert.py, on real shapes.
        sizes: list[tuple[Callable[[int], Command], int | None, int]] = [
            (cases.request_megabytes, 10, 300),
            (cases.json_depth, 20, 1_000_000),
            (cases.image_megapixels, 8, 400),
            (cases.video_seconds, 60, 7200),
            (cases.bucket_tokens, 3200, 1 << 20),
            (cases.tensor_gigabytes, None, 8),
        ]
        for case, usual, excess in sizes:
            figures = {size: measure(case(size), 0) for size in ([usual, 10 * usual] if usual else [])}
            refusal = {"size": excess, **measure(case(excess), 2, "limit")}
            print(json.dumps({"case": case.__name__, "answered": figures, "refused": refusal}), flush=True)


if __name__ == "__main__":
    main()
