"""Times many questions in one request beside the same questions one to a request.

usage: shared_state.py D3RUN BUNDLE [--state 1000] [--questions 64] [--backends native,mil]

BUNDLE must have `prefix_bidir`. One line of JSON is printed for each backend. Times are of whole
`d3run ask` commands, loading included. On `mil` only one question is asked alone, which is one call of a
graph, so with a single bucket the ratio counts the calls that all the questions take.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path
from typing import Any

QUESTION = "Does the report say that pump {} in the north hall was stopped for repairs during the night?"


def request(words: int, numbers: list[int]) -> dict[str, Any]:
    questions = {f"q{n}": {"type": "noul", "instructions": QUESTION.format(n)} for n in numbers}
    return {"state": " ".join(["pump"] * words), "questions": questions}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("d3run", "bundle"):
        cli.add_argument(name, type=Path)
    cli.add_argument("--state", type=int, default=1000)
    cli.add_argument("--questions", type=int, default=64)
    cli.add_argument("--backends", default="native,mil")
    options = cli.parse_args()

    def run(verb: str, requests: list[dict[str, Any]], *flags: str) -> tuple[float, list[Any]]:
        command, start = [options.d3run, verb, options.bundle, "-", "--quiet", *flags], time.perf_counter()
        printed = subprocess.run(
            command, input=json.dumps(requests), check=True, stdout=subprocess.PIPE, text=True
        )
        return time.perf_counter() - start, [json.loads(line) for line in printed.stdout.splitlines()]

    # Each word is a token. The prompts of two states that differ in length part where the shorter state ends.
    one, two = (ids["q0"] for ids in run("tokens", [request(1, [0]), request(2, [0])])[1])
    state_of_one = next(index for index, token in enumerate(one) if token != two[index])
    words, numbers = options.state - state_of_one + 1, list(range(options.questions))
    lengths = [len(ids) - options.state for ids in run("tokens", [request(words, numbers)])[1][0].values()]

    for backend in options.backends.split(","):
        alone = numbers if backend == "native" else numbers[:1]
        together_seconds, [together] = run("ask", [request(words, numbers)], "--backend", backend)
        alone_seconds, apart = run("ask", [request(words, [n]) for n in alone], "--backend", backend)
        if together["usage"]["input_tokens"] != options.state + sum(lengths):
            raise SystemExit(f"the state is not read once, or is not {options.state} tokens long")
        answers = {name: answer["noul"] for response in apart for name, answer in response["answers"].items()}
        figures = {
            "backend": backend,
            "question_tokens": [min(lengths), max(lengths)],
            "together_s": round(together_seconds, 1),
            "asked_alone": len(alone),
            "alone_s": round(alone_seconds, 1),
            "largest_difference": max(
                abs(p - together["answers"][name]["noul"]) for name, p in answers.items()
            ),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
