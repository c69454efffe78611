"""Tickets a second and memory, beside sentence-transformers behind FastAPI on the same cores.

python -m benchmarks.text.serving --data DIR [--seconds 10]
"""

import argparse
import http.client
import itertools
import json
import pickle
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sklearn.linear_model import LogisticRegression

from benchmarks import report
from benchmarks.service.load import Running
from benchmarks.text.accuracy import KEPT, KINDS, embedded, ten_a_class
from benchmarks.text.servers import peer_server, softwood_server
from softwood.runtime import available_threads

LOADS = [(1, 1), (1, 8), (100, 1), (100, 2)]
"""Tickets in a request, and callers."""


def rate(server: Running, query: str, texts: list[str], load: tuple[int, int], seconds: float):
    """Tickets a second. Each request has other tickets, in the same order for every server."""
    size, callers = load
    starts = itertools.cycle(range(0, len(texts) - size, size))

    def call(_) -> int:
        connection, answered = http.client.HTTPConnection(server.url.removeprefix("http://")), 0
        while time.perf_counter() < started + seconds:
            body = json.dumps({"rows": texts[(start := next(starts)) : start + size]})
            headers = {"Content-Type": "application/json"}
            connection.request("POST", f"/v1/models/tickets/predict{query}", body, headers)
            answered += len(json.load(connection.getresponse())["predictions"])
        connection.close()
        return answered

    started = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        return sum(pool.map(call, range(callers))) / (time.perf_counter() - started)


def best_query(peer: Running, texts: list[str], load: tuple[int, int], seconds: float) -> str:
    settings = itertools.product({1, available_threads()}, [8, 32] if load[0] > 1 else [1])
    queries = [f"?threads={threads}&batch={batch}" for threads, batch in settings]
    return max(queries, key=lambda query: rate(peer, query, texts, load, seconds))


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", type=Path, required=True)
    flags.add_argument("--seconds", type=float, default=10)
    flags.add_argument("--kind", default="forest", choices=KINDS)
    flags.add_argument("--keep", type=Path, default=KEPT, help="For the embedded rows.")
    options = flags.parse_args()
    rows, test = embedded(options.data, "banking77", options.keep)
    rows, texts = ten_a_class(rows, 0), ten_a_class(test, 0).cells["text"].tolist()
    with tempfile.TemporaryDirectory() as scratch:
        models, classifier = Path(scratch, "models"), Path(scratch, "classifier.pickle")
        train, settings = KINDS[options.kind]
        train(rows, None, settings()).save(models / "tickets")
        fitted = LogisticRegression(C=100, max_iter=1000).fit(rows.values[:, 1:], rows.labels)
        classifier.write_bytes(pickle.dumps(fitted))
        with softwood_server(models) as ours, peer_server(classifier) as peer:
            lines = []
            for load in LOADS:
                query = best_query(peer, texts, load, options.seconds / 4)
                rate(ours, "", texts, load, options.seconds / 4)
                theirs = rate(peer, query, texts, load, options.seconds)
                own = rate(ours, "", texts, load, options.seconds)
                name = f"{load[0]} a request, {load[1]} at once"
                lines.append([name, f"{own:.0f}", f"{theirs:.0f}", f"{own / theirs:.2f}", query])
            own, theirs = ours.megabytes(), peer.megabytes()
            lines.append(["resident MB", f"{own:.0f}", f"{theirs:.0f}", f"{own / theirs:.2f}", ""])
    report.table(["tickets a second", "softwood", "peer", "ratio", "the peer's settings"], lines)


if __name__ == "__main__":
    main()
