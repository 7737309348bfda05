"""`d3pack.load`, on the bundles in UNEVEN, COMPACT and TURBO. `wheel.rs` runs this in `fixtures/models`."""

import faulthandler
import json
import multiprocessing
import os
import pickle
import signal
import struct
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType
from unittest import mock

import d3pack
import numpy as np
from PIL import Image

BUNDLE, COMPACT, TURBO = (Path(os.environ[name]) for name in ("UNEVEN", "COMPACT", "TURBO"))
MODEL = d3pack.load(BUNDLE, backend="native", precision="fp32")
URGENT = {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}
HOST_MEDIA = Path("../host/media")
# The weights are rounded to fp16.
TOLERANCE = 0.003


def lines(name):
    return [json.loads(line) for line in Path(name).read_text(encoding="utf-8").split("\n") if line]


def pixels(path):
    width, height = struct.unpack(">II", Path(path).read_bytes()[16:24])
    raw = subprocess.check_output(
        ["ffmpeg", "-v", "error", "-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    )
    return np.frombuffer(raw, np.uint8).reshape(height, width, 3)


def probabilities(answer):
    return [1 - answer["noul"], answer["noul"]] if "noul" in answer else [*answer["probabilities"].values()]


def ask(image):
    return MODEL.system_one(None, URGENT, images=[image])


def d3run(bundle, request, *flags):
    command = [Path(sys.executable).with_name("d3run"), "ask", bundle, "-", *flags]
    return json.loads(subprocess.check_output(command, input=json.dumps(request).encode()))


def ask_in_child(results):
    try:
        MODEL.system_one("Help", URGENT)
    except d3pack.MachineError as error:
        results.put(
            (error, d3pack.load(BUNDLE, backend="native", precision="fp32").system_one("Help", URGENT))
        )


class Host(unittest.TestCase):
    def test_arrays_give_the_answers_of_transformers_and_of_files(self):
        for request, expected in zip(lines("media.jsonl"), lines("uneven.media.expected.jsonl"), strict=True):
            response = MODEL.system_one(
                request.get("state"),
                request["questions"],
                images=[pixels(path) for path in request.get("images", [])],
                videos=[np.stack([pixels(path) for path in clip]) for clip in request.get("videos", [])],
            )
            self.assertEqual(response, MODEL.system_one(**request))
            self.assertEqual([*response["answers"]], [*expected])
            for name, answer in response["answers"].items():
                np.testing.assert_allclose(
                    probabilities(answer), expected[name]["probabilities"], 0, TOLERANCE
                )

    def test_the_model_says_which_engine_answers(self):
        self.assertIn(MODEL.engine["backend"], ("native", "coreml"))
        self.assertIs(MODEL.engine["is_fallback"], False)

    def test_files_and_arrays_mix_in_order(self):
        first, second, frames = (
            "media/enlarged.png",
            "media/patches-256.png",
            ["media/f0.png", "media/f1.png"],
        )
        mixed = MODEL.system_one(None, URGENT, images=(pixels(first), Path(second)))
        self.assertEqual(mixed, MODEL.system_one(None, URGENT, images=[first, second]))
        self.assertNotEqual(mixed, MODEL.system_one(None, URGENT, images=[second, first]))
        mixed = MODEL.system_one(None, URGENT, videos=[iter([pixels(frames[0]), frames[1]])])
        self.assertEqual(mixed, MODEL.system_one(None, URGENT, videos=[frames]))

    def test_assets_may_be_arrays(self):
        paths = {"<a>": "media/enlarged.png", "<b>": "media/patches-256.png"}
        questions = {**URGENT, "where": {"type": "box", "instructions": "The disc"}}
        request = {"state": "Compare <b> with <a>.", "questions": questions, "long_context": True}
        assets = {**paths, "<a>": pixels(paths["<a>"])}
        response = d3pack.load(TURBO, backend="native").system_one(**request, assets=assets)
        self.assertEqual(response, d3run(TURBO, {**request, "assets": paths}, "--backend", "native"))
        self.assertEqual({*response["answers"]["where"]["box"]}, {*d3pack.Box.__annotations__})

    def test_a_pillow_image_is_seen_as_its_file_is(self):
        names = "turned-2.png turned-7.png turned-late.png turned-xmp.webp turned.tiff rgba.png la.png 1.png"
        names += (
            " palette.png palette-alpha.png keyed.png keyed-grey.png animated.gif invisible.png padded.bmp"
        )
        names += " padded.tiff cmyk.tiff grey16.png grey16.tiff grey16-transparent.png"
        for name in names.split():
            with self.subTest(name), Image.open(HOST_MEDIA / name) as image:
                self.assertEqual(ask(image), ask(HOST_MEDIA / name))

    def test_transparency_shows_white_and_deep_samples_are_scaled(self):
        colour = pixels("media/enlarged.png")
        grey = colour[:, :, 1]
        deep = grey.astype(np.uint16) * 257
        rgba = Image.fromarray(np.dstack([colour, grey]))
        over_white = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")
        pink = np.full((2, 2, 3), (255, 204, 204), np.uint8)
        pairs = [
            (rgba, np.asarray(over_white)),
            (np.asarray(rgba), np.asarray(over_white)),
            (np.asarray(rgba).astype(np.uint16) * 257, np.asarray(over_white)),
            (Image.new("RGBa", (2, 2), (51, 0, 0, 51)), pink),
            (Image.new("La", (2, 2), (0, 51)), pink[:, :, 1]),
            ((deep - 100 * (grey > 0)).astype(">u2"), grey),
            (Image.fromarray(deep).convert("I"), grey),
            (Image.fromarray(grey).convert("I"), grey),
            (grey > 99, (grey > 99).astype(np.uint8) * 255),
        ]
        for index, (given, seen) in enumerate(pairs):
            self.assertEqual(ask(given), ask(seen), index)
        self.assertNotEqual(ask(rgba), ask(colour))

    def test_the_layout_in_memory_does_not_matter(self):
        image = pixels("media/enlarged.png")
        reversed_view = image[::-1, :, ::-1].copy()[::-1, :, ::-1]
        for same in (np.asfortranarray(image), reversed_view, np.insert(image, 3, 255, axis=2)):
            self.assertEqual(ask(same), ask(image))
        self.assertEqual(ask(image[:, :, 0]), ask(np.dstack([image[:, :, 0]] * 3)))

    def test_values_and_settings_are_those_of_d3run(self):
        questions = {"team": {"type": "choice", "criteria": {"é": None, "b": [1.5]}}, "bad": {"type": "what"}}
        request = {"state": {"id": 2**70, "sizes": [1, 2], "ratio": 0.5, "1": "ü"}, "questions": questions}
        state = {"id": 2**70, "sizes": np.array([1, 2]), "ratio": np.float32(0.5), 1: "ü"}
        model = d3pack.load(BUNDLE, backend="mil", confidence="router", permutation_averaging=True, threads=1)
        response = model.system_one(state=state, questions=MappingProxyType(questions))
        flags = ["--backend", "mil", "--confidence", "router", "--permutation-averaging", "--quiet"]
        self.assertEqual(response, d3run(BUNDLE, request, *flags))
        self.assertEqual(
            (response["model"], response["answers"]["bad"]["error"]), (model.name, "invalid_question")
        )

    def test_bad_input_names_its_place_and_a_next_step(self):
        image, loop = np.zeros((8, 8, 3), np.uint8), []
        loop.append(loop)
        requests = [
            ({"questions": {}}, "has no `questions`"),
            ({"state": {1, 2}}, "of type set"),
            ({"state": loop}, "cannot be written as JSON"),
            ({"state": [float("nan")]}, "not finite"),
            ({"images": "media/f0.png"}, "`images` must be a list"),
            ({"images": image}, "`images` must be a list"),
            ({"images": [image, "absent.png"]}, "images[1]: cannot read `absent.png`"),
            ({"images": [None]}, "images[0] is a value of type NoneType"),
            ({"images": [image / 255]}, "images[0] holds float64"),
            ({"images": [Image.new("F", (8, 8))]}, "images[0] has the mode F"),
            ({"videos": [[np.zeros((8, 8, 4), np.uint8)]]}, "videos[0][0]: its alpha is zero everywhere"),
            ({"images": [image.transpose(2, 0, 1)]}, "images[0] has the shape (3, 8, 8)"),
            ({"images": [image[:0]]}, "images[0] has the shape (0, 8, 3)"),
            ({"images": [np.broadcast_to(image[:1, :1], (10**6, 10**6, 3))]}, "over the limit"),
            ({"videos": [image]}, "videos[0] has the shape (8, 8, 3)"),
            ({"videos": [[]]}, "videos[0] has no frames"),
            ({"videos": [[image, image[:4]]]}, "videos[0][1]: the frame is 8x4"),
            ({"assets": [image]}, "`assets` is a value of type list"),
            ({"long_context": "yes"}, "`long_context` must be a boolean"),
        ]
        settings = [
            ({"backend": "gpu"}, "backend: unknown variant `gpu`"),
            ({"threads": 0}, "`threads`"),
            ({"bundle": "media"}, "media"),
        ]
        cases = [(MODEL.system_one, {"questions": URGENT, **given}, text) for given, text in requests]
        cases += [(d3pack.load, {"bundle": BUNDLE, **given}, text) for given, text in settings]
        for function, arguments, text in cases:
            with self.subTest(text):
                with self.assertRaises(d3pack.InputError) as caught:
                    function(**arguments)
                error = pickle.loads(pickle.dumps(caught.exception))
                self.assertIn(text, error.message)
                self.assertIn(f"\nhint: {error.hint}", str(error))

    def test_threads_share_a_model(self):
        states = [f"Ticket {number}" for number in range(8)]
        with ThreadPoolExecutor(4) as pool:
            together = [*pool.map(lambda state: MODEL.system_one(state, URGENT), states)]
        self.assertEqual(together, [MODEL.system_one(state, URGENT) for state in states])

    def test_other_threads_run_during_a_call_and_ctrl_c_stops_the_work(self):
        def interrupt(pipe):
            # This returns once the call is stuck in its ffprobe, which reads until the pipe is closed.
            writer = os.open(pipe, os.O_WRONLY)
            os.kill(os.getpid(), signal.SIGINT)
            return writer

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
            pipe, probe, video = (Path(folder, name) for name in ("pipe", "ffprobe", "clip.mp4"))
            os.mkfifo(pipe)
            probe.write_text(f"#!/bin/sh\nread line < '{pipe}'\n")
            probe.chmod(0o755)
            video.write_bytes(b"\0\0\0\x18ftypmp42" + bytes(300))
            writer = pool.submit(interrupt, pipe)
            with mock.patch.dict(os.environ, PATH=folder), self.assertRaises(KeyboardInterrupt):
                MODEL.system_one(None, URGENT, videos=[video])
            # The pipe is still open, so the model is free only if that call was stopped.
            self.assertIn("noul", MODEL.system_one("Help", URGENT)["answers"]["urgent"])
            os.close(writer.result())

    def test_many_requests_are_answered_lazily_in_order_and_as_d3run_packs_them(self):
        requests = [{"state": f"Ticket {number} is late."} for number in range(120)]
        taken = []
        model = d3pack.load(COMPACT, backend="mil")
        responses = model.answer_many((taken.append(request) or request for request in requests), URGENT)
        self.assertEqual(taken, [])
        first = next(responses)
        # Several prompts fill the first calls, and the model is free until the next is wanted.
        self.assertTrue(2 < len(taken) < len(requests), len(taken))
        self.assertIn("noul", model.system_one("Help", URGENT)["answers"]["urgent"])
        with tempfile.NamedTemporaryFile("w") as file:
            file.writelines(json.dumps({**request, "questions": URGENT}) + "\n" for request in requests)
            file.flush()
            command = [Path(sys.executable).with_name("d3run"), "ask", COMPACT, file.name, "--backend", "mil"]
            printed = subprocess.check_output(command).splitlines()
        self.assertEqual([first, *responses], [json.loads(line) for line in printed])

    def test_one_bad_request_among_many_fails_in_its_turn(self):
        picture = np.zeros((32, 32, 3), np.uint8)
        requests = [{"state": "Help"}, {"text": "Help me"}, {"images": ["gone.png"]}, {"images": [picture]}]
        outcomes = list(MODEL.answer_many(requests, URGENT, return_exceptions=True))
        self.assertEqual(outcomes[::3], [MODEL.system_one("Help", URGENT), ask(picture)])
        self.assertEqual([type(outcome) for outcome in outcomes[1:3]], [d3pack.InputError] * 2)
        responses = MODEL.answer_many(requests, URGENT)
        self.assertEqual(next(responses), outcomes[0])
        with self.assertRaisesRegex(d3pack.InputError, "request 1: unknown field `text`"):
            next(responses)
        with self.assertRaises(d3pack.InputError):
            MODEL.answer_many(requests[0], URGENT)

    @unittest.skipUnless(sys.platform == "linux", "only Linux forks by default")
    def test_a_forked_child_is_told_to_load_its_own(self):
        expected, context = MODEL.system_one("Help", URGENT), multiprocessing.get_context("fork")
        results = context.SimpleQueue()
        child = context.Process(target=ask_in_child, args=[results])
        child.start()
        error, response = results.get()
        child.join()
        self.assertIn("forked", error.message)
        self.assertEqual(response, expected)


if __name__ == "__main__":
    # A held GIL would hang a test for ever.
    faulthandler.dump_traceback_later(600, exit=True)
    unittest.main()
