"""Seeded JSON texts, most of them valid, with what `json.dumps` makes of each."""

import json
import random
import struct

# Whole tokens and pieces of them, from JSON and from its near relatives.
PIECES = [
    *"{}[],:\"\\/-+.0159eE \t\r\n\f\v\0\x1f\x7f\xa0\ufeff\u2028'xué名🙏٣",
    *[
        "\\u",
        "\\u00e9",
        "\\ud83d\\ude4f",
        "\\ud83d",
        "\\U0041",
        "null",
        "true",
        "True",
        "NaN",
        "Infinity",
        "//",
    ],
]


def character(rng):
    first, last = rng.choice([(0, 0x7F), (0, 0x7F), (0x80, 0x2FF), (0x2000, 0xD7FF), (0xE000, 0x10FFFF)])
    return chr(rng.randint(first, last))


def string(rng, longest):
    text = "".join(character(rng) for _ in range(rng.randint(0, longest)))
    return json.dumps(text, ensure_ascii=rng.random() < 0.5)


def digits(rng, most):
    return "".join(rng.choices("0123456789", k=rng.randint(1, most)))


def value(rng, depth):
    size = rng.randint(0, 4)
    if depth and rng.random() < 0.3:
        return "[" + ", ".join(value(rng, depth - 1) for _ in range(size)) + "]"
    if depth and rng.random() < 0.4:
        keys = (rng.choice([string(rng, 2), '"a"', '"\\u0061"']) for _ in range(size))
        return "{" + ",".join(f"{key}:\n{value(rng, depth - 1)}" for key in keys) + "}"
    sign = rng.choice(["", "-"])
    makers = [
        lambda: rng.choice(["null", "true", "false"]),
        lambda: f"{sign}{int(digits(rng, 40))}",
        lambda: f"{sign}{int(digits(rng, 18))}.{digits(rng, 25)}",
        lambda: f"{sign}{int(digits(rng, 3))}{rng.choice('eE')}{rng.randint(-20, 20)}",
        lambda: f"{sign}{int(digits(rng, 17))}e{rng.randint(-345, 300):+04}",
        lambda: f"{struct.unpack('d', rng.randbytes(8))[0]:.20e}",
        lambda: repr(struct.unpack("f", rng.randbytes(4))[0]),
        lambda: f"{rng.randrange(1, 64, 2) * 2.0 ** rng.randint(-80, 80):.60e}",
        lambda: string(rng, 8),
    ]
    return rng.choice(makers)()


def case(seed):
    """A request's text, and the text of its state in a prompt, or None if it must be refused."""
    rng = random.Random(seed)
    state = value(rng, 3)
    for _ in range(rng.choice([0, 0, 1, 2])):
        at = rng.randint(0, len(state))
        state = state[:at] + rng.choice(["", *PIECES]) + state[at + rng.randint(0, 1) :]
    request = '{"questions": {"q": {"type": "noul"}}, "state": [' + state + "]}"
    try:
        # Values that a repeated key replaces count too: no text may hold half a surrogate pair.
        json.dumps(json.loads(request, object_pairs_hook=list), ensure_ascii=False).encode()
        return request, json.dumps(json.loads(request)["state"], ensure_ascii=False, allow_nan=False)
    except ValueError:
        return request, None
