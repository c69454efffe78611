"""`kill -9` a server again and again while it is taught, and check what survives.

python -m benchmarks.service.kill_rounds [--rounds 50] [--store sqlite|postgresql] [--workers N]
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import report

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/support"))

from crashes import Ledger, check_all, kill_round  # noqa: E402
from postgres import Cluster, find_binaries  # noqa: E402
from server import Server  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    ledger = Ledger()
    with ExitStack() as stack:
        models = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(ROOT / "models/moons", models / "moons")
        flags = {"workers": args.workers}
        if args.store == "postgresql":
            flags["state"] = stack.enter_context(Cluster(find_binaries())).new_store()
        server = stack.enter_context(Server(models, **flags))
        # A lost example, half a batch or a failed start ends the run with an AssertionError.
        for seed in range(args.rounds):
            kill_round(server, "moons", seed, ledger)
        check_all(server, "moons", ledger)
    results = {
        "store": args.store,
        "workers": args.workers,
        "rounds passed": args.rounds,
        "batches answered": ledger.batches,
        "deletes answered": ledger.deletes,
        "requests cut off": ledger.cut_off,
        "of those, kept whole": ledger.cut_off_but_kept,
        "examples at the end": len(ledger.examples),
    }
    report.table(list(results), [list(results.values())])


if __name__ == "__main__":
    main()
