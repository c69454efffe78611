"""What a named key and the history cost a one-row prediction and a one-row lesson. Needs wrk.

python -m benchmarks.service.keys [--rounds 15]
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.service.load import softwood

MODELS = Path(__file__).parents[2] / "models"
ROW = [59, 2, 32.1, 101, 157, 93.2, 38, 4, 4.86, 87]
REQUESTS = {"predict": {"rows": [ROW]}, "examples": {"examples": [{"row": ROW, "label": 151}]}}
_NO_HISTORY = "import softwood_service.store.history as m; m.add = lambda *_: None"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15, help="of one second each")
    rounds = parser.parse_args().rounds
    command = [sys.executable, "-m", "softwood", "key", "app", "--role=teach", "--models=diabetes"]
    key, _, entry = subprocess.check_output(command, text=True).partition("\n")
    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "keys.toml")
        file.write_text(entry)
        kinds = [(_NO_HISTORY, [], ""), (_NO_HISTORY, [], ""), ("", ["--keys", file], key)]
        servers = [
            (stack.enter_context(softwood(MODELS, patch, ready="/readyz", flags=flags)), key)
            for patch, flags, key in kinds
        ]
        lines = []
        for verb, body in REQUESTS.items():
            path, costs = f"/v1/models/diabetes/{verb}", []
            for _ in range(rounds):  # In turns, so that a slow spell of the machine falls on all.
                loads = [server.load(path, body, 1, key=key) for server, key in servers]
                assert not any(load.refused for load in loads)
                costs.append([load.cpu_us for load in loads])
            changes = [median(each[at] / each[0] for each in costs) - 1 for at in (2, 1)]
            plain = median(each[0] for each in costs)
            lines.append([verb, f"{plain:.1f}", *(f"{each:+.1%}" for each in changes)])
    report.table(["route", "µs of CPU with neither", "with both", "noise: neither again"], lines)


if __name__ == "__main__":
    main()
