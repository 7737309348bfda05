"""Posts bodies that are costly to refuse to `d3run serve`, each to a new server on loopback.

usage: serve_refusals.py D3RUN BUNDLE [--only NAME,...]

It needs Linux and zstd. One line of JSON is printed for each body and interface, with the time of the reply
and the growth of the server's peak memory. The exit status is 1 if any is answered, or takes 5 s or 300 MB.
"""

import argparse
import gzip
import http.client
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

MOST_SECONDS = 5
MOST_MEGABYTES = 300
NOUL = {"type": "noul", "instructions": "Is it late?"}
STANDARD = ("--schema", "systemone/0.2")
MEGA = 1_000_000


def request(state: object = "Late.", **fields: object) -> bytes:
    return json.dumps({"state": state, "questions": {"q": NOUL}} | fields, separators=(",", ":")).encode()


def asking(count: int, instructions: str) -> bytes:
    return request(questions={str(n): NOUL | {"instructions": instructions} for n in range(count)})


def with_assets(count: int, text: str = "") -> bytes:
    assets = {f"<{n:06}>": {"data_base64": ""} for n in range(count)}
    return request([*assets, text], assets=assets)


def zstd(command: str) -> bytes:
    return subprocess.check_output(f"{command} | zstd -q -1 --long=31", shell=True)


PLAIN: dict[str, Callable[[], bytes]] = {
    "15 million numbers": lambda: request([0] * 15 * MEGA),
    "250,000 objects": lambda: request([{"": {"": {"": {"": {}}}}}] * 50_000),
    "60,000 assets": lambda: with_assets(60_000),
    "256 assets and 30 MB of text": lambda: with_assets(256, "<00000" * 5 * MEGA),
    "a state of 30 MB": lambda: request("word " * 6 * MEGA),
    "a state of 2 MB of words": lambda: request("word " * 400_000),
    "a state of 2 MB of digits": lambda: request("7" * 2 * MEGA),
    "a state of 2 MB of spaces": lambda: request(" " * 2 * MEGA),
    "15 questions of 2 MB": lambda: asking(15, "word " * 400_000),
    "250 questions of 120 kB of digits": lambda: asking(250, "7" * 120_000),
    "1,500 questions of 20 kB": lambda: asking(1500, "a b " * 5000),
}
ENCODED: dict[str, tuple[str, Callable[[], bytes]]] = {
    "1.5 GB in a window of 2 GiB": ("zstd", lambda: zstd("head -c 1500M /dev/zero")),
    "3 million empty frames": ("zstd", lambda: bytes.fromhex("28b52ffd0000010000") * 3 * MEGA),
    "1.5 million empty members": ("gzip", lambda: gzip.compress(b"") * 1_500_000),
}


def post(port: int, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    connection.request("POST", "/v1/systemone", body, headers)
    reply = connection.getresponse()
    return reply.status, reply.read()


def peak_megabytes(process: int) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(kilobytes) // 1024


def is_cheap(serve: list[str], name: str, body: bytes, headers: dict[str, str]) -> bool:
    with subprocess.Popen([*serve, "--quiet", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            port = int(server.stdout.readline().rsplit(":", 1)[1])
            post(port, request(), {})
            before = peak_megabytes(server.pid)
            start = time.perf_counter()
            status, reply = post(port, body, headers)
            seconds = round(time.perf_counter() - start, 2)
            grown = peak_megabytes(server.pid) - before
        finally:
            server.kill()
    row = {"body": name, "standard": STANDARD[0] in serve, "status": status, "s": seconds, "mb": grown}
    print(json.dumps(row), flush=True)
    is_refused = 400 <= status < 500 or b"max_length_exceeded" in reply
    return is_refused and seconds < MOST_SECONDS and grown < MOST_MEGABYTES


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("d3run")
    cli.add_argument("bundle")
    cli.add_argument("--only", type=lambda names: names.split(","))
    options = cli.parse_args()
    serve = [options.d3run, "serve", options.bundle]
    passed = []
    for name in options.only or PLAIN | ENCODED:
        if name in PLAIN:
            body = PLAIN[name]()
            passed += [is_cheap([*serve, *flags], name, body, {}) for flags in ((), STANDARD)]
        else:
            encoding, make = ENCODED[name]
            passed.append(is_cheap([*serve, *STANDARD], name, make(), {"Content-Encoding": encoding}))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
