"""Drives the demo's server with typesafe-sdk on its defaults. usage: official.py ADDRESS RED_DISC"""

import datetime
import socket
import sys
import unittest
from pathlib import Path

import typesafe_sdk as sdk

ADDRESS, DISC = sys.argv[1], Path(sys.argv[2])
CLIENT = sdk.TypeSafeClient(base_url=f"http://{ADDRESS}", api_key="key")
TEAMS = dict.fromkeys(["billing", "login", "outage", "shipping"])
URGENT = {"urgent": sdk.Noul(instructions="Is it urgent?")}


class OfficialClient(unittest.TestCase):
    def refusal(self, status, state="Help", questions=URGENT, client=CLIENT, **options):
        with self.assertRaises(sdk.TypeSafeAPIError) as caught:
            client.system_one(state=state, questions=questions, **options)
        self.assertEqual(caught.exception.status, status, caught.exception)
        self.assertTrue(caught.exception.request_id)
        return str(caught.exception)

    def test_all_three_question_types(self):
        questions = {
            "team": sdk.Choice(instructions="Which team should handle this ticket?", criteria=TEAMS),
            "size": sdk.Score(instructions="How large?", criteria=["small", {"or": "large"}]),
            **URGENT,
        }
        state = "The dashboard is down for all of us. Please fix it immediately!"
        response = CLIENT.system_one(state=state, questions=questions)
        self.assertEqual(response.answers["team"].choice, "outage")
        self.assertGreater(response.answers["urgent"].noul, 0.9)
        self.assertAlmostEqual(sum(response.answers["size"].probabilities.values()), 1)
        self.assertTrue(response.request_id)

    def test_an_image(self):
        colours = dict.fromkeys(["red", "green", "blue", "yellow"])
        questions = {"colour": sdk.Choice(instructions="What colour is the shape?", criteria=colours)}
        for state in (sdk.Image(DISC), [sdk.Image(DISC), ""]):
            self.assertEqual(
                CLIENT.system_one(state=state, questions=questions).answers["colour"].choice, "red"
            )
        self.assertIn("in front of the state", self.refusal(400, state={"photo": sdk.Image(DISC)}))

    def test_a_large_body_which_it_compresses(self):
        questions = {f"question {number}": URGENT["urgent"] for number in range(200)}
        self.assertEqual(list(CLIENT.system_one(state="Help", questions=questions).answers), list(questions))

    def test_the_model_list(self):
        (model,) = CLIENT.models.list().models
        self.assertEqual(model.name, "d3-demo")
        self.assertGreater(datetime.date.fromisoformat(str(model.release_date)).year, 2020)

    def test_each_error(self):
        self.assertIn("tokens", self.refusal(400, state="word " * 1000))
        self.refusal(401, client=sdk.TypeSafeClient(base_url=f"http://{ADDRESS}", api_key="wrong"))
        self.refusal(404, client=sdk.TypeSafeClient(base_url=f"http://{ADDRESS}/elsewhere", api_key="key"))
        self.refusal(413, state="x" * (33 << 20))
        self.refusal(415, extra_headers={"Content-Encoding": "br"})
        self.assertIn("questions.q: ", self.refusal(422, questions={"q": sdk.Score(criteria=["a", "a"])}))

    def test_the_server_is_overloaded(self):
        host, port = ADDRESS.split(":")
        with socket.create_connection((host, int(port))) as holder:
            head = (
                "POST /v1/systemone HTTP/1.1",
                "Authorization: Bearer key",
                "Expect: 100-continue",
                "Content-Length: 9",
            )
            holder.sendall("\r\n".join([*head, "", ""]).encode())
            self.assertIn(b"100", holder.recv(100))
            self.refusal(529)


unittest.main(argv=sys.argv[:1])
