"""Run the whole loop on two replicas and PostgreSQL, break them in turn, and check what is left.

python -m benchmarks.service.soak [--minutes 60] [--rate 3] [--crashing 0.33]

Everything is on loopback. The first replica is never restarted, so its memory shows any leak.
It exits with 1 if something acknowledged was lost, the replicas differed or a request got a 500.
"""

import argparse
import itertools
import os
import random
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

from benchmarks import report

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))

from postgres import Cluster, find_binaries, url_of
from server import Server, eventually

MODEL, KEY = "/v1/models/churn", "soak"
# Far below the defaults, so that the store reaches its full size early in the run.
LIMITS = {"log_predictions": 180 / 86400, "max_outcomes": 2000, "max_history": 500}
OUTCOME_DELAY_SECONDS, FAULT_SECONDS, CALM_SECONDS = 30, 12, 30
LIVE_LESSONS = 100  # Of each replica's. Older ones are deleted.
_TABLES = ("predictions", "outcomes", "records", "examples", "events", "history")
_SIZES = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"


def customer(chance: random.Random, turn: float) -> tuple[dict[str, float], str]:
    """A row and its label. The rule `turn`s as time passes, so retraining has something to find."""
    x, y = chance.uniform(-1, 1), chance.uniform(-1, 1)
    leaves = x * (1 - turn) + y * turn + chance.gauss(0, 0.1) > 0
    return {"x": round(x, 5), "y": round(y, 5)}, "leaves" if leaves else "stays"


class Link(socketserver.ThreadingTCPServer):
    """A replica's way to PostgreSQL. While it is cut, nothing passes and nothing is refused."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port, self._target, self._open = self.server_address[1], port, threading.Event()
        self._open.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, _: object) -> None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as database:
            ends = {request: database, database: request}
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(list(ends), [], [])[0]:
                    self._open.wait()
                    if not (data := end.recv(1 << 16)):
                        return
                    ends[end].sendall(data)

    @contextmanager
    def cut(self) -> Iterator[None]:
        self._open.clear()
        yield
        self._open.set()


class User:
    """Uses one replica, and remembers what it was promised. Outcomes go to the other replica."""

    def __init__(self, number: int, replicas: list[Server]) -> None:
        self.own, self.other = replicas[number], replicas[1 - number]
        self.busy = threading.Lock()
        self.counts: Counter[str] = Counter()
        self.outcomes: list[tuple[float, str, str]] = []  # With when their rows were predicted.
        self.lessons: dict[str, str] = {}
        self.deleted: set[str] = set()
        self._deleting: deque[str] = deque()
        self._waiting: deque[tuple[float, str, str]] = deque()
        self._ids = (f"{number}-{at}" for at in itertools.count())
        self._chance = random.Random(number)
        self._http = httpx.Client(headers={"Authorization": f"Bearer {KEY}"}, trust_env=False)

    def send(self, server: Server, method: str, path: str, **request: Any) -> Any:
        """The reply, or None if it was not acknowledged."""
        kind = f"{method} {path.split('/')[1]}"
        try:
            reply = self._http.request(method, server.url + MODEL + path, timeout=90, **request)
        except httpx.TransportError:
            self.counts[f"{kind}: no connection"] += 1
            return None
        self.counts[f"{kind}: {reply.status_code}"] += 1
        if reply.status_code not in (200, 503):
            self.counts["FAULT: unexpected status"] += 1
            print(kind, reply.status_code, reply.text, file=sys.stderr)
        return reply.json() if reply.is_success else None

    def step(self, turn: float) -> None:
        rows, labels = zip(*(customer(self._chance, turn) for _ in range(5)), strict=True)
        references = [f"C{next(self._ids)}" for _ in rows]
        reply = self.send(
            self.own, "POST", "/predict", json={"rows": rows, "references": references}
        )
        if reply and reply.get("logged", True):
            self.counts["rows logged"] += len(rows)
            self._waiting.append((time.monotonic(), references[-1], labels[-1]))
        self._send_outcomes()
        if self._chance.random() < 0.2:
            lesson = {"id": f"L{next(self._ids)}", "row": rows[0], "label": labels[0]}
            if self.send(self.own, "POST", "/examples", json={"examples": [lesson]}):
                self.lessons[lesson["id"]] = labels[0]
        if len(self.lessons) > LIVE_LESSONS:
            del self.lessons[id := next(iter(self.lessons))]
            self._deleting.append(id)
        while self._deleting and self.send(self.own, "DELETE", f"/examples/{self._deleting[0]}"):
            self.deleted.add(self._deleting.popleft())

    def _send_outcomes(self) -> None:
        """One that finds no match shows that an acknowledged prediction was lost."""
        before = time.monotonic() - OUTCOME_DELAY_SECONDS
        due = list(itertools.takewhile(lambda each: each[0] < before, self._waiting))
        sent = [{"reference": reference, "label": label} for _, reference, label in due]
        if len(due) >= 5 and (
            reply := self.send(self.other, "POST", "/outcomes", json={"outcomes": sent})
        ):
            lost = {each["reference"] for each in reply["unmatched"]}
            self.counts["FAULT: predictions lost"] += len(lost)
            self.outcomes += [each for each in due if each[1] not in lost]
            for _ in due:
                self._waiting.popleft()

    def run(self, start: float, seconds: float, rate: float) -> None:
        while (passed := time.monotonic() - start) < seconds:
            with self.busy:
                self.step(passed / seconds)
            time.sleep(self._chance.expovariate(rate))


def pages(server: Server, path: str, key: str, cursor: str = "after") -> Iterator[Any]:
    query = {"limit": 5000}
    while True:
        page = server.client.get(path, params=query).raise_for_status().json()
        yield from page[key]
        if page["next"] is None:
            return
        query[cursor] = page["next"]


def agree(replicas: list[Server]) -> bool:
    """Whether they come to the same version, revision, digest and answers within a minute."""
    chance = random.Random(0)
    body = {"rows": [customer(chance, 0)[0] for _ in range(50)], "log": False}

    def standing(server: Server) -> tuple[Any, ...]:
        digest = server.client.get(MODEL).json().get("digest", server.url)
        return digest, server.client.post(f"{MODEL}/predict", json=body).json()

    with suppress(AssertionError):
        return eventually(lambda: standing(replicas[0]) == standing(replicas[1]), 60)
    return False


def losses(server: Server, users: list[User]) -> Counter[str]:
    """Of the outcomes, the newest must be there. Each was among those at several checks."""
    listed = pages(server, f"{MODEL}/outcomes", "outcomes")
    outcomes = {(each["reference"], each["label"]) for each in listed}
    lessons = {e["id"]: e["label"] for e in pages(server, f"{MODEL}/examples", "examples")}
    erased = set(server.client.get(f"{MODEL}/erased").json()["examples"])
    newest = sorted(each for user in users for each in user.outcomes)[-LIMITS["max_outcomes"] :]
    found = Counter({"FAULT: outcomes lost": sum(each[1:] not in outcomes for each in newest)})
    for user in users:
        found["FAULT: lessons lost"] += len(user.lessons.items() - lessons.items())
        found["FAULT: deletes undone"] += len(user.deleted & lessons.keys() | user.deleted - erased)
    return found


@contextmanager
def stopped(stop: Callable[[], object], start: Callable[[], object]) -> Iterator[None]:
    stop()
    yield
    start()


def folder_bytes(folder: Path) -> int:
    """Files may go while they are counted, which `du` only warns of."""
    return int(subprocess.run(["du", "-sb", folder], capture_output=True).stdout.split()[0])


def softwood(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "softwood", *map(str, arguments)]


def train(folder: Path) -> Path:
    chance, lines = random.Random(0), ["customer,x,y,churn"]
    for at in range(500):
        row, label = customer(chance, 0)
        lines.append(f"T{at},{row['x']},{row['y']},{label}")
    (data := folder / "churn.csv").write_text("\n".join(lines))
    flags = "--target=churn", "--reference=customer", "--trees=4", "--depth=3"
    command = softwood("train", data, *flags, "--out", model := folder / "models/churn")
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return model


def soak(stack: ExitStack, seconds: float, rate: float, crashing: float) -> Counter[str]:
    model = train(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    cluster = stack.enter_context(Cluster(find_binaries()))
    links = [Link(cluster.port) for _ in range(2)]
    env = {"SOFTWOOD_API_KEY": KEY}
    flags = {"env": env, "forked": False, "poll_seconds": 1, **LIMITS}
    replicas = [Server(model.parent, state=url_of(link.port), **flags) for link in links]
    first, second = map(stack.enter_context, replicas)
    every = f"--every={max(30, round(seconds / 20))}s"
    command = softwood("retrain", model, "--from", first.url, every, "--keep=3")
    retraining = subprocess.Popen(command, env=os.environ | env, stdout=sys.stderr)
    stack.callback(retraining.kill)

    def stop_postgres() -> None:
        """After a crash it forgets its free space until the next vacuum, and so its files grow."""
        crash = time.monotonic() - start < crashing * seconds
        counts["PostgreSQL stopped by a crash"] += crash
        cluster.stop("immediate" if crash else "fast")

    faults = {
        "kill -9 of a replica": lambda: stopped(second.kill, second.start),
        "first replica cut off": links[0].cut,
        "SIGTERM of a replica": lambda: stopped(second.stop, second.start),
        "second replica cut off": links[1].cut,
        "PostgreSQL stopped": lambda: stopped(stop_postgres, cluster.start),
    }
    users, start = [User(number, replicas) for number in range(2)], time.monotonic()
    counts: Counter[str] = Counter()
    history: dict[str, str] = {}  # Every action that it has ever listed, by its time.
    samples, pool = [], stack.enter_context(ThreadPoolExecutor())
    working = [pool.submit(user.run, start, seconds, rate) for user in users]
    for name, fault in itertools.cycle(faults.items()):
        time.sleep(CALM_SECONDS)
        for server in replicas:
            server.client.headers["Authorization"] = f"Bearer {KEY}"
        ended = all(each.done() for each in working)
        with users[0].busy, users[1].busy:
            counts["comparisons of the replicas"] += 1
            counts["FAULT: replicas differed"] += not agree(replicas)
            counts.update(losses(second, users))
        history |= {e["at"]: e["action"] for e in pages(first, "/v1/history", "events", "since")}
        sample = {
            "minute": (time.monotonic() - start) / 60,
            "replica's memory": psutil.Process(first.pid).memory_info().rss / 1e6,
            "retraining's": psutil.Process(retraining.pid).memory_info().rss / 1e6,
            "models folder": folder_bytes(model) / 1e6,
        }
        sizes = {name.removeprefix("softwood_"): size / 1e6 for name, size in cluster.query(_SIZES)}
        samples.append(sample | {"store": sum(sizes.values())} | {t: sizes[t] for t in _TABLES})
        print(", ".join(f"{key} {each:.2f}" for key, each in samples[-1].items()), file=sys.stderr)
        if ended:
            break
        counts[name] += 1
        with fault():
            time.sleep(FAULT_SECONDS)
    for user, work in zip(users, working, strict=True):
        work.result()
        counts.update({**user.counts, "outcomes acknowledged": len(user.outcomes)})
    for action, request in {"teach": "POST examples", "delete": "DELETE examples"}.items():
        recorded = list(history.values()).count(action)
        counts["FAULT: missing from the history"] += max(0, counts[f"{request}: 200"] - recorded)
    counts["FAULT: retraining ended"] += retraining.poll() is not None
    counts["version at the end"] = first.client.get(MODEL).json()["version"]
    # Sizes rise and fall between rounds of upkeep, so each line has the largest of its time.
    parts = np.array_split([list(each.values()) for each in samples], min(6, len(samples)))
    report.table(list(samples[0]), [[f"{mb:.2f}" for mb in part.max(axis=0)] for part in parts])
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument(
        "--rate", type=float, default=3, help="requests to predict, a second and replica"
    )
    parser.add_argument(
        "--crashing", type=float, default=1 / 3, help="share of the run in which PostgreSQL crashes"
    )
    args = parser.parse_args()
    with ExitStack() as stack:
        counts = soak(stack, 60 * args.minutes, args.rate, args.crashing)
    report.table(["", "count"], sorted(counts.items()))
    sys.exit(any(count for name, count in counts.items() if name.startswith("FAULT")))


if __name__ == "__main__":
    main()
