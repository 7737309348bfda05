"""Loads a `d3run serve` of its own with concurrent clients, on loopback.

Reports throughput, whether every answer equals a lone client's, resident memory over time, and how long
a refusal takes under overload. With `--hang-up`, half of the clients leave before each answer,
every other time from a request of 500 questions. Exits with 1 if an answer differs,
memory grows or nothing is refused.

    python3 benchmarks/serve_load.py target/release/d3run dist/demo
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from threading import Timer

HELD_OUT = Path(__file__).resolve().parent.parent / "demo" / "heldout.jsonl"
PATIENCE_SECONDS = 120
OVERLOAD_SECONDS = 2
MEMORY_SAMPLES = 12
LONG_QUESTIONS = 500
# Memory is level if the second half's peak is within this factor of the first half's.
LEVEL = 1.1


@dataclass
class Server:
    pid: int
    port: int

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS))

    def resident_megabytes(self) -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)])) * 1024 / 1e6


@dataclass
class Exchange:
    status: int
    seconds: float
    as_expected: bool


@contextmanager
def serving(arguments: argparse.Namespace, queue: int) -> Iterator[Server]:
    command = [arguments.d3run, "serve", arguments.bundle, "--backend", arguments.backend]
    command += ["--port", "0", "--queue", str(queue), "--preload", "--quiet"]
    environment = {**os.environ, "DECISION_API_KEY": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        watchdog = Timer(arguments.seconds + 5 * PATIENCE_SECONDS, process.kill)
        watchdog.start()
        try:
            address = process.stdout.readline() if process.stdout else ""
            if not address:
                sys.exit("error: the server did not start")
            yield Server(process.pid, int(address.rpartition(":")[2]))
        finally:
            process.terminate()
            process.wait()
            watchdog.cancel()


def post(connection: HTTPConnection, body: bytes) -> tuple[int, bytes]:
    connection.request("POST", "/v1/systemone", body)
    reply = connection.getresponse()
    return reply.status, reply.read()


def answer_alone(server: Server, path: Path) -> list[tuple[bytes, bytes]]:
    """Each request of the file, without its labels, and the answer that a lone client gets."""
    cases = []
    with server.connect() as connection:
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            body = json.dumps(
                {key: value for key, value in json.loads(line).items() if key != "gold"}
            ).encode()
            status, answer = post(connection, body)
            if status != 200:
                sys.exit(f"error: line {number} of {path} got {status}: {answer.decode()}")
            cases.append((body, answer))
    return cases


def client(server: Server, cases: list[tuple[bytes, bytes]], first: int, deadline: float) -> list[Exchange]:
    exchanges: list[Exchange] = []
    with server.connect() as connection:
        while (start := time.monotonic()) < deadline:
            body, expected = cases[(first + len(exchanges)) % len(cases)]
            status, answer = post(connection, body)
            exchanges.append(Exchange(status, time.monotonic() - start, answer == expected))
            if status == 503:
                # Each refusal costs a connection, and without a pause the ports would run out.
                time.sleep(0.02)
    return exchanges


def quitter(server: Server, cases: list[tuple[bytes, bytes]], first: int, deadline: float) -> list[Exchange]:
    """Leaves at any moment in the 40 ms after it has sent a request."""
    request, chance = json.loads(cases[first][0]), random.Random(first)
    question = next(iter(request["questions"].values()))
    long = json.dumps(
        request | {"questions": dict.fromkeys(map(str, range(LONG_QUESTIONS)), question)}
    ).encode()
    while time.monotonic() < deadline:
        with server.connect() as connection:
            connection.request("POST", "/v1/systemone", chance.choice([long, chance.choice(cases)[0]]))
            time.sleep(chance.uniform(0, 0.04))
        # Without a pause the ports would run out.
        time.sleep(0.05)
    return []


def load(
    server: Server, cases: list[tuple[bytes, bytes]], clients: int, seconds: float, quitters: int = 0
) -> tuple[list[Exchange], list[float], float]:
    """Every exchange, the resident memory at even intervals, and the time taken."""
    start, memory = time.monotonic(), []
    with ThreadPoolExecutor(clients) as pool:
        firsts = [index * len(cases) // clients for index in range(clients)]
        roles = [quitter if index < quitters else client for index in range(clients)]
        futures = [
            pool.submit(role, server, cases, first, start + seconds)
            for role, first in zip(roles, firsts, strict=True)
        ]
        for _ in range(MEMORY_SAMPLES):
            time.sleep(seconds / MEMORY_SAMPLES)
            memory.append(server.resident_megabytes())
        exchanges = [exchange for future in futures for exchange in future.result()]
    return exchanges, memory, time.monotonic() - start


def latencies(exchanges: list[Exchange]) -> str:
    times = sorted(1000 * exchange.seconds for exchange in exchanges)
    if not times:
        return "none"
    return f"median {statistics.median(times):.1f} ms, 99th percentile {times[len(times) * 99 // 100]:.1f} ms"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("d3run", help="the program")
    parser.add_argument("bundle", help="the bundle's folder")
    parser.add_argument("--requests", type=Path, default=HELD_OUT, help="JSON Lines, with media as data URLs")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--hang-up", action="store_true")
    arguments = parser.parse_args()
    quitters = arguments.clients // 2 if arguments.hang_up else 0

    with serving(arguments, queue=arguments.clients + quitters) as server:
        cases = answer_alone(server, arguments.requests)
        exchanges, memory, seconds = load(server, cases, arguments.clients, arguments.seconds, quitters)
    with serving(arguments, queue=1) as server:
        crowded, _, _ = load(server, cases, arguments.clients, OVERLOAD_SECONDS)
    refused = [exchange for exchange in crowded if exchange.status == 503]
    answered = exchanges + [exchange for exchange in crowded if exchange.status != 503]
    different = sum(not exchange.as_expected for exchange in answered)
    level = max(memory[MEMORY_SAMPLES // 2 :]) <= LEVEL * max(memory[: MEMORY_SAMPLES // 2])

    clients = f"{arguments.clients} clients, {quitters} hanging up"
    print(f"load        {clients}, {len(cases)} distinct requests, {seconds:.1f} s")
    print(f"throughput  {len(exchanges) / seconds:.1f} requests a second; {latencies(exchanges)}")
    print(f"answers     {different} of {len(answered)} differ from a lone client's")
    print(f"memory, MB  {' '.join(f'{sample:.1f}' for sample in memory)} ({'level' if level else 'growing'})")
    print(f"overload    {len(refused)} of {len(crowded)} refused with `--queue 1`; {latencies(refused)}")
    return 0 if level and refused and not different else 1


if __name__ == "__main__":
    sys.exit(main())
