"""A whole ticket desk, which `make tickets` runs.

A model is trained on forty tickets, and calibrated for a precision. Each day it answers the tickets
that it is sure of, and a reviewer labels some of the rest. So it automates more and more of them.

The tickets are made up. A language model wrote and labelled the phrases below, and this script
plays both the customers and the reviewer.
"""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import softwood

PRECISION, DAYS, TICKETS, REVIEWED = 0.97, 7, 300, 15
ITEMS = "lamp,jacket,kettle,phone,desk chair,backpack,monitor,coffee maker,rug,bike helmet"
OPENINGS = ["", "", "Hello. ", "Hi there, quick one. ", "This is my second email. ", "Urgent! "]
CLOSINGS = ["", "", " Thanks.", " Please help.", " What now?", " I have been a customer for years."]
PROBLEMS = {
    "billing": [
        "You took the money for the {} twice.",
        "The invoice for the {} has the wrong company name.",
        "I paid more for the {} than the page said.",
        "My voucher did nothing when I bought the {}.",
        "Can I pay for the {} in instalments?",
        "Why was I charged for delivering the {}?",
        "The bank refused the payment for the {}.",
        "I need a receipt for the {}.",
    ],
    "delivery": [
        "Where is my {}? It was due on Monday.",
        "The {} went to my old flat.",
        "Tracking for the {} has not moved in days.",
        "Can the {} come on Saturday instead?",
        "The box came, but the {} was not in it.",
        "The driver took the {} back to the depot.",
        "Has the {} left your warehouse?",
        "I paid for express, and the {} is still not here.",
    ],
    "login": [
        "I cannot sign in to look at my {} order.",
        "The site wants a code before I can buy the {}, and none comes.",
        "I was logged out while paying for the {}.",
        "My password stopped working after I ordered the {}.",
        "Someone got into my account and ordered a {}.",
        "I no longer have the email address that I used for the {}.",
    ],
    "damage": [
        "The {} arrived in pieces.",
        "There is a deep scratch across the {}.",
        "The parcel was soaked and the {} is ruined.",
        "The {} fell apart after two days.",
        "The courier dropped the {} and now it is dented.",
        "The {} smells burnt and has a hole in it.",
    ],
    "returns": [
        "I would like to send the {} back.",
        "The {} is not what I expected. Can I swap it?",
        "Where do I print a label to post the {} to you?",
        "I changed my mind about the {}.",
        "Can I take the {} back to one of your shops?",
        "I sent the {} back last week. Did it reach you?",
    ],
}


def tickets(count: int, chance: random.Random) -> list[tuple[str, str]]:
    """Texts, each with the queue that it belongs in."""
    made = []
    for queue in chance.choices(list(PROBLEMS), k=count):
        problem = chance.choice(PROBLEMS[queue]).format(chance.choice(ITEMS.split(",")))
        made.append((chance.choice(OPENINGS) + problem + chance.choice(CLOSINGS), queue))
    return made


def command(*words: object) -> list[str]:
    print("$ softwood", *words, flush=True)
    return [sys.executable, "-m", "softwood", *map(str, words)]


def prepare(folder: Path, encoder: str, chance: random.Random) -> None:
    """Calibration needs labelled tickets that the model was not trained on."""
    for name, count in {"first.csv": 40, "labelled.csv": 1000}.items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([("text", "queue"), *tickets(count, chance)])
    for words in (
        ["train", "first.csv", "--target", "queue", "--text", "text", "--encoder", encoder],
        ["threshold", "models/tickets", "--precision", PRECISION, "--data", "labelled.csv"],
    ):
        subprocess.run(command(*words, "--out", "models/tickets"), cwd=folder, check=True)


def work_a_day(client: softwood.Client, chance: random.Random, truth: dict[str, str]) -> str:
    texts, queues = zip(*tickets(TICKETS, chance), strict=True)
    reply = client.answer("tickets", texts)
    truth |= dict(zip(reply["ids"], queues, strict=True))
    answers = zip(reply["predictions"], queues, reply["confident"], strict=True)
    automated = [said == queue for said, queue, confident in answers if confident]

    # The queue starts with the tickets that were not confident, and mixes in a few audits.
    reviewed = [each["id"] for each in client.review("tickets", REVIEWED)]
    client.feedback("tickets", reviewed, [truth[id] for id in reviewed])
    return f"{len(automated) / TICKETS:9.0%}  {sum(automated) / max(len(automated), 1):14.1%}"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--port", type=int, default=8000)
    flags.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    options, chance, truth = flags.parse_args(), random.Random(0), {}
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), options.encoder, chance)
        serve = command("serve", "models", "--port", options.port, "--log-predictions", 7)
        with subprocess.Popen(serve, cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:  # The client tries again until the server has started.
                with softwood.Client(f"http://127.0.0.1:{options.port}", retries=30) as client:
                    print("day  automated  of those right")
                    for day in range(1, DAYS + 1):
                        print(f"{day:3}  {work_a_day(client, chance, truth)}", flush=True)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
