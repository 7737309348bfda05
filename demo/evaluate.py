"""Score the saved checkpoint on heldout.jsonl with Transformers, and answer the example requests."""

import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "fixtures/models"))
from reference import Reference, read_jsonl

HERE = Path(__file__).parent
REQUIRED_ACCURACY = 0.95


def answer(reference: Reference, request: dict, name: str) -> tuple[str | bool, float]:
    """The likeliest option and its probability."""
    question = request["questions"][name]
    probabilities = reference.probabilities(reference.encoder.encode(request, question, HERE), question)
    keys = [False, True] if question["type"] == "noul" else question["criteria"]
    return max(zip(keys, probabilities, strict=True), key=lambda pair: pair[1])


def main() -> None:
    reference = Reference(HERE / "checkpoint")
    for request in read_jsonl(HERE / "requests.jsonl") + read_jsonl(HERE / "media-requests.jsonl"):
        for name in request["questions"]:
            print(f"example {name}: {answer(reference, request, name)}")
    asked: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for line, case in enumerate(read_jsonl(HERE / "heldout.jsonl"), 1):
        for name, gold in case["gold"].items():
            given, probability = answer(reference, case, name)
            asked[name] += 1
            right[name] += given == gold
            if given != gold:
                print(f"line {line}, {name}: {given} at {probability:.2f}, not {gold}")
    for name, count in asked.items():
        print(f"{name}: {right[name]} of {count}")
    if any(right[name] < REQUIRED_ACCURACY * count for name, count in asked.items()):
        sys.exit(f"a question is below {REQUIRED_ACCURACY:.0%}; train for more steps")


if __name__ == "__main__":
    main()
