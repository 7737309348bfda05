"""Generated pictures and clips of one coloured shape on a pale background."""

import random

from PIL import Image, ImageDraw

COLOURS = {"red": (215, 45, 45), "green": (45, 165, 65), "blue": (45, 80, 215), "yellow": (230, 195, 35)}
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
COLOUR = {"type": "choice", "instructions": "What colour is the shape?", "criteria": dict.fromkeys(COLOURS)}
DIRECTION = {
    "type": "choice",
    "instructions": "Which way does the shape move?",
    "criteria": dict.fromkeys(DIRECTIONS),
}
FRAME_SIDE = 64
FRAME_COUNT = 4


class Scene:
    """One shape and its background, which can be drawn at any place."""

    def __init__(self, rng: random.Random, size: int) -> None:
        self.size = size
        self.outline = rng.choice(["square", "disc", "triangle"])
        self.colour = rng.choice(list(COLOURS))
        self.fill = tuple(channel + rng.randint(-25, 25) for channel in COLOURS[self.colour])
        self.background = (rng.randint(215, 255),) * 3

    def draw(self, width: int, height: int, left: int, top: int) -> Image.Image:
        image = Image.new("RGB", (width, height), self.background)
        pen, right, bottom = ImageDraw.Draw(image), left + self.size, top + self.size
        if self.outline == "triangle":
            pen.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], self.fill)
        else:
            (pen.ellipse if self.outline == "disc" else pen.rectangle)((left, top, right, bottom), self.fill)
        return image


def picture(rng: random.Random) -> dict:
    width, height = rng.choice([(64, 64), (96, 96), (64, 48), (48, 64)])
    scene = Scene(rng, round(min(width, height) * rng.uniform(0.3, 0.7)))
    image = scene.draw(width, height, rng.randrange(width - scene.size), rng.randrange(height - scene.size))
    return {"images": [image], "questions": {"colour": COLOUR}, "gold": {"colour": scene.colour}}


def clip(rng: random.Random) -> dict:
    scene, speed = Scene(rng, rng.randint(14, 24)), rng.randint(5, 10)
    direction = rng.choice(list(DIRECTIONS))

    def path(sign: int) -> list[int]:
        offsets = [sign * speed * frame for frame in range(FRAME_COUNT)]
        start = rng.randrange(-min(offsets), FRAME_SIDE - scene.size - max(offsets))
        return [start + offset for offset in offsets]

    across, downward = DIRECTIONS[direction]
    frames = [
        scene.draw(FRAME_SIDE, FRAME_SIDE, x, y) for x, y in zip(path(across), path(downward), strict=True)
    ]
    return {"videos": [frames], "questions": {"direction": DIRECTION}, "gold": {"direction": direction}}
