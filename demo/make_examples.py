"""Write heldout.jsonl, the walk-through's workbook, and the example requests with their media."""

import base64
import io
import itertools
import random
import sys
from pathlib import Path

import openpyxl
import scenes
import tickets
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent / "fixtures/models"))
from reference import write_jsonl

HERE = Path(__file__).parent


def data_url(image: Image.Image) -> str:
    png = io.BytesIO()
    image.save(png, "PNG", optimize=True)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def saved(image: Image.Image, name: str) -> str:
    (HERE / "media").mkdir(exist_ok=True)
    image.save(HERE / "media" / name, optimize=True)
    return f"media/{name}"


def held_out() -> list[dict]:
    rng = random.Random("held out")
    pictures = [scenes.picture(rng) for _ in range(28)]
    clips = [scenes.clip(rng) for _ in range(32)]
    return [
        *tickets.held_out_tickets(rng),
        *(case | {"images": [data_url(case["images"][0])]} for case in pictures),
        *(case | {"videos": [[data_url(frame) for frame in case["videos"][0]]]} for case in clips),
    ]


def workbook() -> openpyxl.Workbook:
    """Two tabs of tickets, labelled for a question that the model was never taught."""
    desks = {"billing": "payments", "login": "support", "outage": "support", "shipping": "deliveries"}
    rng = random.Random("workbook")
    tabs = {
        "March": [tickets.training_ticket(rng) for _ in range(200)],
        "April": tickets.held_out_tickets(rng),
    }
    book, numbers = openpyxl.Workbook(), itertools.count(1001)
    book.remove(book.worksheets[0])
    for month, cases in tabs.items():
        tab = book.create_sheet(month)
        tab.append([f"Tickets in {month}"])
        tab.append(["Ticket", "Message", "Desk", "Urgent"])
        for case in rng.sample(cases, len(cases)):
            tab.append([next(numbers), case["state"], desks[case["gold"]["team"]], case["gold"]["urgent"]])
    return book


def text_examples() -> list[dict]:
    team, both = {"team": tickets.TEAM}, {"team": tickets.TEAM, "urgent": tickets.URGENT}
    return [
        {"state": "I was charged twice for my subscription.", "questions": team},
        {"state": "The dashboard is down for all of us. Please fix it immediately!", "questions": both},
        {"state": "Hi, I forgot my password. No rush.", "questions": both},
        {"state": "My parcel still has not arrived.", "questions": team},
    ]


def media_examples() -> list[dict]:
    scene = scenes.Scene(random.Random(0), size=36)
    scene.outline, scene.fill = "disc", scenes.COLOURS["red"]
    image = saved(scene.draw(64, 64, 10, 16), "red-disc.png")
    scene.outline, scene.fill, scene.size = "square", scenes.COLOURS["blue"], 20
    frames = [saved(scene.draw(64, 64, 8 + 8 * i, 20), f"moving-right-{i}.png") for i in range(4)]
    return [
        {"images": [image], "questions": {"colour": scenes.COLOUR}},
        {"videos": [frames], "questions": {"direction": scenes.DIRECTION}},
    ]


if __name__ == "__main__":
    write_jsonl(HERE / "heldout.jsonl", held_out())
    workbook().save(HERE / "tickets.xlsx")
    write_jsonl(HERE / "requests.jsonl", text_examples())
    write_jsonl(HERE / "media-requests.jsonl", media_examples())
