"""Kill a server while it is being taught, and check what it knows once it is back."""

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
    cut_off: int = 0  # requests that the kill left unanswered
    cut_off_but_kept: int = 0


def _teach_until_killed(url, source, seed, answered):
    """The answered batches, the answered deletes, and the request that got no answer."""
    generator, taught, deleted, live = random.Random(seed), [], [], []
    with httpx.Client(timeout=60, trust_env=False) as client:
        while True:
            prefix = f"{generator.getrandbits(64):x}"
            # The largest size spans two of the store's blocks.
            batch = [
                {
                    "id": f"{prefix}-{at}",
                    "row": [generator.uniform(-1, 2), generator.uniform(-1, 1)],
                    "label": generator.choice(["upper", "lower"]),
                    "source": source,
                }
                for at in range(generator.choice([1] * 8 + [3, 3, 20, 20, 150]))
            ]
            doomed = None
            if live and generator.random() < 0.15:
                doomed = live.pop(generator.randrange(len(live)))
            try:
                if doomed:
                    reply = client.delete(f"{url}/{doomed}")
                else:
                    reply = client.post(url, json={"examples": batch})
            except httpx.TransportError:
                return taught, deleted, doomed or batch
            assert reply.status_code == 200, reply.text
            answered.release()
            if doomed:
                deleted.append(doomed)
            else:
                taught.append(batch)
                live += [example["id"] for example in batch]


def kill_round(server, name, seed, ledger):
    """Teach and delete from several threads, `kill -9` at a seeded moment, restart and check."""
    generator = random.Random(seed)
    pupil, source = Pupil(server, name), f"round{seed}"
    answered = threading.Semaphore(0)
    with ThreadPoolExecutor(TEACHERS) as pool:
        url = f"{server.url}{pupil.path}/examples"
        teachers = [
            pool.submit(_teach_until_killed, url, source, generator.random(), answered)
            for _ in range(TEACHERS)
        ]
        try:
            # Counting answers and not seconds makes a round as long on a slow machine.
            for _ in range(generator.randint(1, 40)):
                assert answered.acquire(timeout=60), "the server stopped answering"
            time.sleep(generator.uniform(0, 0.02))
        finally:
            server.kill()
    server.start()

    found = _contents(pupil.examples(source=source))
    expected = {}
    for taught, deleted, unanswered in (teacher.result() for teacher in teachers):
        ledger.batches += len(taught)
        ledger.deletes += len(deleted)
        # What got no answer may have happened or not, but it may not have half happened.
        if isinstance(unanswered, str):
            kept = unanswered not in found
            deleted += [unanswered] * kept
        else:
            kept = unanswered[0]["id"] in found
            taught += [unanswered] * kept
        ledger.cut_off += 1
        ledger.cut_off_but_kept += kept
        ledger.revision += len(taught) + len(deleted)
        expected |= _contents(example for batch in taught for example in batch)
        for id in deleted:
            del expected[id]
    assert found == expected, f"seed {seed}: {sorted(found.keys() ^ expected.keys())[:5]} differ"
    ledger.examples |= expected
    description = pupil.describe()
    assert description["revision"] == ledger.revision, f"seed {seed}"
    assert description["examples"] == len(ledger.examples), f"seed {seed}"


def check_all(server, name, ledger):
    """That no later crash has harmed an earlier round's examples."""
    assert _contents(Pupil(server, name).examples()) == ledger.examples


def _contents(examples):
    return {example["id"]: (example["row"], example["label"]) for example in examples}
