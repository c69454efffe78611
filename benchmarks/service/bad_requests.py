"""Seeded bad requests to every route and to gRPC, and the memory that a refused request takes.

python -m benchmarks.service.bad_requests [--requests 1000000] [--seed 0]
"""

import argparse
import resource
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks import report

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/support"))

from bad_requests import Sender, failures  # noqa: E402
from costly_requests import cost, costly_requests  # noqa: E402
from server import Server  # noqa: E402

CAP = 2 * 10**9
PARTS = 10


def capped() -> Server:
    """The cap is on all writable memory, touched or not, which is stricter than a container's."""

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    flags = {"grpc_port": 0, "log_predictions": 1}
    return Server(ROOT / "models", env={"SOFTWOOD_ACCESS_LOG": "false"}, preexec_fn=limit, **flags)


def seeded(args: argparse.Namespace) -> bool:
    with capped() as server, ThreadPoolExecutor(args.connections) as pool:
        senders = [Sender(server, args.seed * 1000 + at) for at in range(args.connections)]
        each, memory = args.requests // (PARTS * args.connections), []
        for _ in range(PARTS):
            list(pool.map(lambda sender: sender.send(each), senders))
            memory.append(f"{psutil.Process(server.pid).memory_info().rss / 1e6:.0f}")
        healthy = server.client.get("/readyz").is_success and server.stop() == 0
        errors = [line for line in server.logs() if line["level"] == "error"]
    counts = sum((sender.counts for sender in senders), Counter())
    report.table(["outcome", "requests"], [[o, f"{n:,}"] for o, n in sorted(counts.items())])
    line = [f"{counts.total():,}", sum(failures(counts).values()), healthy, ", ".join(memory)]
    report.table(["requests", "failures", "ready at the end", "MB after each tenth"], [line])
    for sender in senders:
        sender.close()
    for fault in [*(fault for sender in senders for fault in sender.faults), *errors[:10]]:
        print(fault, file=sys.stderr)
    return healthy and not failures(counts)


def costly(args: argparse.Namespace) -> bool:
    lines, within = [], True
    for name, (where, body) in costly_requests(args.bytes).items():
        # A new server each time, or a request could reuse the memory of the one before.
        with capped() as server:
            status, memory = cost(server, where, body)
        allowed = 50 * len(body) + 20e6
        within &= memory <= allowed
        megabytes = (f"{each / 1e6:,.1f}" for each in (len(body), memory, allowed))
        lines.append([name, status, *megabytes])
    report.table(["request", "status", "MB sent", "MB taken", "50 times, plus 20"], lines)
    return within


def main() -> None:
    parts = {"seeded": seeded, "costly": costly}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--connections", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bytes", type=int, default=11_000_000, help="of each costly request")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    passed = [parts[name](args) for name in args.only]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
