"""Prints labelled requests about real Debian packages, from this machine's package lists.

usage: debian_cases.py COUNT SEED > cases.jsonl

Run `apt-get update` first; other lists give other cases. Each case has a choice, a noul and a score. The
labels come from the sections and dependencies that Debian's maintainers gave the package.
"""

import json
import random
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

SECTIONS = {
    "games": "Games",
    "sound": "Audio and music",
    "net": "Networking",
    "science": "Science",
    "fonts": "Fonts",
    "graphics": "Images and drawing",
    "mail": "E-mail",
    "database": "Databases",
    "editors": "Text editors",
}


def packages() -> Iterator[dict[str, str]]:
    listing = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True, check=True).stdout
    for record in listing.split("\n\n"):
        lines = (line for line in record.split("\n") if ": " in line and not line.startswith(" "))
        fields = dict(line.split(": ", 1) for line in lines)
        if fields.get("Section") in SECTIONS:
            yield fields


def case(package: dict[str, str], chance: random.Random) -> dict[str, Any]:
    name, summary, section = package["Package"], package["Description"], package["Section"]
    asked = chance.choice([section, chance.choice(list(SECTIONS))])
    options = [
        *chance.sample([other for other in SECTIONS if other != section], chance.randint(1, 5)),
        section,
    ]
    chance.shuffle(options)
    depends = [needed.split()[0] for needed in package.get("Depends", "").split(", ") if needed]
    state = {"package": name, "summary": summary} | (
        {"depends": depends[:12]} if chance.random() < 0.5 else {}
    )
    return {
        "state": state if chance.random() < 0.6 else f"{name}: {summary}",
        "questions": {
            "section": {
                "type": "choice",
                "instructions": "What is this package about?",
                "criteria": {option: SECTIONS[option] for option in options},
            },
            "about": {"type": "noul", "instructions": f"Is this package about {SECTIONS[asked].lower()}?"},
            "needs": {
                "type": "score",
                "instructions": "How many other packages does it need?",
                "criteria": ["Two at most", "Three to five", "More"],
            },
        },
        "gold": {"section": section, "about": asked == section, "needs": min(2, len(depends) // 3)},
    }


def cases(count: int, seed: int) -> str:
    """As JSON Lines."""
    chance, known = random.Random(seed), sorted(packages(), key=lambda package: package["Package"])
    if len(known) < count:
        sys.exit(f"apt lists only {len(known)} such packages; run `apt-get update`")
    return "".join(json.dumps(case(package, chance)) + "\n" for package in chance.sample(known, count))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.stdout.write(cases(int(sys.argv[1]), int(sys.argv[2])))
