"""Kill a server while it takes lessons or outcomes, and check what it knows once it is back."""

import csv
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx

from pupils import Pupil

TEACHERS = 3


@dataclass
class Ledger:
    """What a client knows for certain about a classifier with two numeric columns."""

    examples: dict = field(default_factory=dict)  # live ones, by id
    revision: int = 0
    batches: int = 0
    deletes: int = 0
    renames: int = 0
    name: str = "spare"  # of the class that is renamed again and again
    cut_off: int = 0  # requests that the kill left unanswered
    cut_off_but_kept: int = 0


def _batch(generator, source):
    prefix = f"{generator.getrandbits(64):x}"
    # The largest size spans two of the store's blocks.
    return [
        {
            "id": f"{prefix}-{at}",
            "row": [generator.uniform(-1, 2), generator.uniform(-1, 1)],
            "label": generator.choice(["upper", "lower"]),
            "source": source,
        }
        for at in range(generator.choice([1] * 8 + [3, 3, 20, 20, 150]))
    ]


def _teach_until_killed(url, source, seed, answered):
    """The changes that were sent, each with the examples it is about. The last got no answer."""
    generator, sent, live = random.Random(seed), [], []
    with httpx.Client(timeout=60, trust_env=False) as client:
        while True:
            choice = generator.random() if live else 1
            try:
                if choice < 0.1:
                    sent.append(("delete", [doomed := live.pop(generator.randrange(len(live)))]))
                    reply = client.delete(f"{url}/examples/{doomed['id']}")
                elif choice < 0.15:
                    label = generator.choice(live)["label"]
                    sent.append(("delete", [each for each in live if each["label"] == label]))
                    live = [each for each in live if each["label"] != label]
                    filters = {"source": source, "label": label}
                    reply = client.delete(f"{url}/examples", params=filters)
                else:
                    sent.append(("teach", batch := _batch(generator, source)))
                    live += batch
                    reply = client.post(f"{url}/examples", json={"examples": batch})
            except httpx.TransportError:
                return sent
            assert reply.status_code == 200, reply.text
            answered.release()


def _rename_until_killed(url, name, seed, answered):
    """The names that one class was given in turn. The last got no answer."""
    names = [name]
    with httpx.Client(timeout=60, trust_env=False) as client:
        while True:
            names.append(f"spare {seed}-{len(names)}")
            try:
                reply = client.post(f"{url}/classes", json={"rename": {names[-2]: names[-1]}})
            except httpx.TransportError:
                return names
            assert reply.status_code == 200, reply.text
            answered.release()
            time.sleep(0.01)


def kill_round(server, name, seed, ledger):
    """Teach, delete and rename in several threads, `kill -9` at a seeded moment, restart, check."""
    generator, pupil = random.Random(seed), Pupil(server, name)
    if not ledger.revision:
        ledger.revision = pupil.teach({"id": "spare", "row": [9, 9], "label": "spare"})["revision"]
    sources = [f"round{seed}-{teacher}" for teacher in range(TEACHERS)]
    url, answered = server.url + pupil.path, threading.Semaphore(0)
    with ThreadPoolExecutor(TEACHERS + 1) as pool:
        teachers = [
            pool.submit(_teach_until_killed, url, source, generator.random(), answered)
            for source in sources
        ]
        renamer = pool.submit(_rename_until_killed, url, ledger.name, seed, answered)
        try:
            # Counting answers and not seconds makes a round as long on a slow machine.
            for _ in range(generator.randint(1, 40)):
                assert answered.acquire(timeout=60), "the server stopped answering"
            time.sleep(generator.uniform(0, 0.02))
        finally:
            server.kill()
    server.start()
    pupil.wait_for(1)

    for source, teacher in zip(sources, teachers, strict=True):
        _check_teacher(teacher.result(), _contents(pupil.examples(source=source)), ledger, seed)
    names, description = renamer.result(), pupil.describe()
    [ledger.name] = [each for each in description["classes"] if str(each).startswith("spare")]
    assert ledger.name in names[-2:], f"seed {seed}: an answered rename is lost"
    ledger.renames += len(names) - 2
    ledger.revision += names.index(ledger.name)
    ledger.cut_off += 1
    ledger.cut_off_but_kept += ledger.name == names[-1]
    assert description["revision"] == ledger.revision, f"seed {seed}"
    assert description["examples"] == len(ledger.examples) + 1, f"seed {seed}"


def _check_teacher(sent, found, ledger, seed):
    *answered, (verb, examples) = sent
    ledger.batches += sum(verb == "teach" for verb, _ in answered)
    ledger.deletes += sum(verb == "delete" for verb, _ in answered)
    # What got no answer may have happened or not, but it may not have half happened.
    kept = (examples[0]["id"] in found) == (verb == "teach")
    ledger.cut_off += 1
    ledger.cut_off_but_kept += kept
    expected = {}
    for verb, examples in sent if kept else answered:
        ledger.revision += 1
        if verb == "teach":
            expected |= _contents(examples)
        else:
            for example in examples:
                del expected[example["id"]]
    assert found == expected, f"seed {seed}: {sorted(found.keys() ^ expected.keys())[:5]} differ"
    ledger.examples |= expected


def check_all(server, name, ledger):
    """That no later crash has harmed an earlier round's examples."""
    spare = {"spare": ([9, 9], ledger.name)}
    assert _contents(Pupil(server, name).examples()) == ledger.examples | spare


def _contents(examples):
    return {example["id"]: (example["row"], example["label"]) for example in examples}


@dataclass
class Customers:
    """What a client knows for certain about the references that it sent to the same classifier."""

    outcomes: dict = field(default_factory=dict)  # of each logged reference, or None
    erased: set = field(default_factory=set)
    cut_off: int = 0


def _score_until_killed(url, seed, known, answered):
    """Gives the references whose last request got no answer, so that either state is right."""
    generator = random.Random(seed)
    with httpx.Client(timeout=60, trust_env=False) as client:

        def send(method, route, body=None):
            reply = client.request(method, f"{url}/{route}", json=body).raise_for_status().json()
            answered.release()
            return reply

        try:
            while True:
                count = generator.choice([1, 3, 20, 150])
                unsure = references = [f"<{generator.getrandbits(64):x}>" for _ in range(count)]
                rows = [{"x": generator.random(), "y": 0, "note": each} for each in references]
                reply = send("POST", "predict", {"rows": rows, "references": references})
                assert reply["logged"]
                known.outcomes |= dict.fromkeys(references)
                labels = {each: generator.choice(["upper", "lower"]) for each in references}
                outcomes = [{"reference": each, "label": labels[each]} for each in references]
                assert send("POST", "outcomes", {"outcomes": outcomes})["recorded"] == count
                known.outcomes |= labels
                unsure = references[:1]
                lesson = {"prediction": reply["ids"][0], "label": "upper"}
                send("POST", "examples", {"examples": [lesson]})
                assert send("DELETE", f"references/{references[0]}")["examples"] == 1
                del known.outcomes[references[0]]
                known.erased.add(references[0])
        except httpx.TransportError:
            return unsure


def outcome_round(server, name, seed, known):
    """Log, record outcomes and erase in several threads, `kill -9`, restart, and check it all."""
    generator, pupil, answered = random.Random(seed), Pupil(server, name), threading.Semaphore(0)
    with ThreadPoolExecutor(TEACHERS) as pool:
        url, seeds = server.url + pupil.path, [generator.random() for _ in range(TEACHERS)]
        clients = [pool.submit(_score_until_killed, url, each, known, answered) for each in seeds]
        try:
            for _ in range(generator.randint(4, 30)):
                assert answered.acquire(timeout=60), "the server stopped answering"
            time.sleep(generator.uniform(0, 0.02))
        finally:
            server.kill()
    server.start()
    pupil.wait_for(1)

    exported = csv.DictReader(pupil.send("GET", "/predictions/export").text.splitlines())
    [target] = pupil.describe()["targets"]
    found = {each["reference"]: each[target] or None for each in exported}
    taught = {each["reference"] for each in pupil.examples()}
    for reference in (each for client in clients for each in client.result()):
        if known.outcomes.get(reference):  # Only its erasing was in doubt, which is all or nothing.
            assert found.get(reference, known.outcomes[reference]) == known.outcomes[reference]
        elif reference in known.outcomes:
            assert reference in found, f"seed {seed}: an answered prediction is lost"
        known.outcomes.pop(reference, None)
        known.outcomes |= {reference: found[reference]} if reference in found else {}
    known.cut_off += TEACHERS
    assert found == known.outcomes, f"seed {seed}"
    assert taught <= found.keys() and known.erased.isdisjoint(found), f"seed {seed}"
