"""Times the jobs in which work could be done twice, beside another build.

usage: repeated_work.py BIN_DIR CHECKPOINT [--beside BIN_DIR] [--second FLAGS] [--scratch DIR]

With d3pack's cache empty, each build converts with the default check, converts again with FLAGS, and
verifies the first bundle. BIN_DIR's then answers eight requests about one picture of 4,096 patches, and
watches eight seconds of video; it needs `examples/watch_video` and ffmpeg. One line of JSON is printed for
each job.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from convert import BUCKETS, empty_cache, install_packages, run, sha256, timed

REQUESTS, VIDEO_SECONDS = 8, 8


def say(programs: Path, job: str, **figures: object) -> None:
    print(json.dumps({"build": str(programs), "job": job, **figures}), flush=True)


def conversions(programs: Path, checkpoint: Path, second: str, scratch: Path) -> None:
    d3pack, bundle, other = programs / "d3pack", scratch / "bundle", scratch / "other"
    shutil.rmtree(bundle, ignore_errors=True)
    empty_cache(scratch)
    timed(sha256, filter(Path.is_file, checkpoint.iterdir()))
    buckets = ",".join(map(str, BUCKETS))
    convert: list[str | Path] = [d3pack, "convert", "--checkpoint", checkpoint, "--buckets", buckets]
    jobs: dict[str, list[str | Path]] = {
        "convert": [*convert, "--out", bundle],
        "verify": [d3pack, "verify", bundle],
        f"convert {second}": [*convert, *shlex.split(second), "--out", other],
    }
    for job, command in jobs.items():
        seconds, memory = run(*command)
        say(programs, job, s=round(seconds, 1), peak_bytes=memory)
    shutil.rmtree(other)


def pattern(size: str, file: Path, *flags: str) -> Path:
    run("ffmpeg", "-f", "lavfi", "-i", f"testsrc=size={size}", *flags, file)
    return file


def count_encoded(programs: Path, job: str, words: str, *command: str | Path) -> None:
    start = time.perf_counter()
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    say(programs, job, s=round(time.perf_counter() - start, 1), encoded=re.findall(words, said))


def pictures(programs: Path, scratch: Path) -> None:
    bundle, requests = scratch / "bundle", scratch / "requests.jsonl"
    picture = pattern("1024x1024", scratch / "picture.png", "-frames:v", "1")
    with requests.open("w") as lines:
        for number in range(REQUESTS):
            question = {"type": "noul", "instructions": f"Does it show the number {number}?"}
            print(json.dumps({"images": [picture.name], "questions": {"q": question}}), file=lines)
    count_encoded(
        programs, "one picture", r"Encoded (\d+ of \d+)", programs / "d3run", "ask", bundle, requests
    )
    video = pattern("256x160", scratch / "video.mp4", "-t", str(VIDEO_SECONDS))
    watcher = programs / "examples/watch_video"
    count_encoded(programs, "watch_video", r"\d+ pairs.*", watcher, bundle, video, "Is it dark?")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("bin_dir", type=Path)
    cli.add_argument("checkpoint", type=Path)
    cli.add_argument("--beside", type=Path, action="append", default=[])
    cli.add_argument("--second", default="--layout compact", metavar="FLAGS")
    cli.add_argument("--scratch", type=Path)
    options = cli.parse_args()
    builds = [*options.beside, options.bin_dir]
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        install_packages(builds, Path(scratch))
        for programs in builds:
            conversions(programs, options.checkpoint, options.second, Path(scratch))
        pictures(options.bin_dir, Path(scratch))


if __name__ == "__main__":
    main()
