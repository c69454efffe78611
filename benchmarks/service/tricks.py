"""What each of the service's tricks for speed earns, by turning it off alone. Needs wrk.

python -m benchmarks.service.tricks --data DIR --model LETTER_FOREST
"""

import argparse
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import datasets, report
from benchmarks.service.load import NAME, Load, softwood
from benchmarks.service.serving import INFER, SIZES, tensors
from softwood.versions import locate

# Each runs in the server's process before it starts.
WITHOUT = {
    "none, to show the noise": "",
    "the fast path past FastAPI": "import softwood_service.app as m; m.FAST_PATHS = ()",
    "the guard in front of httptools (uvicorn's h11 instead)": (
        "import uvicorn; C = uvicorn.Config\n"
        "uvicorn.Config = lambda *app, **settings: C(*app, **settings | {'http': 'h11'})"
    ),
    "the guard passing a whole POST on unparsed": (
        "import softwood_service.api.guard as m; m._is_plain_post = lambda _: False"
    ),
    "headers and body in one write": (
        "import softwood_service.api.guard as m\n"
        "m._Output.write = lambda self, data: self._transport.write(data)"
    ),
    "metrics and log lines in bulk": (
        "from softwood_service.telemetry.logs import AccessLog as A; note = A.note\n"
        "A.note = lambda self, *facts: (note(self, *facts), self.flush())"
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True, help="a letter forest")
    parser.add_argument("--seconds", type=int, default=1, help="of each run of wrk")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="*", help="the tricks whose names hold these words")
    args = parser.parse_args()
    frame, _ = datasets.table(args.data, NAME, "test")
    with ExitStack() as stack:
        models = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(locate(args.model), models / NAME / "1")
        words = [""] if args.only is None else args.only
        patches = {"": ""} | {n: p for n, p in WITHOUT.items() if any(w in n for w in words)}
        servers = {name: stack.enter_context(softwood(models, p)) for name, p in patches.items()}
        loads: dict[tuple[str, int], list[Load]] = {(n, r): [] for r in SIZES for n in servers}
        # In turns, so that a slow spell of the machine falls on all.
        for _ in range(args.rounds):
            for (name, rows), found in loads.items():
                found.append(servers[name].load(INFER, tensors(frame, rows), args.seconds))

    def change(name: str, rows: int, measure: str) -> str:
        pairs = zip(loads["", rows], loads[name, rows], strict=True)
        return f"{median(getattr(a, measure) / getattr(b, measure) for a, b in pairs) - 1:+.0%}"

    measures = {"rate": "requests a second", "cpu_us": "CPU a request"}
    report.table(
        ["trick", *(f"{words}, {rows} a request" for rows in SIZES for words in measures.values())],
        [
            [name, *(change(name, rows, m) for rows in SIZES for m in measures)]
            for name in servers
            if name
        ],
    )


if __name__ == "__main__":
    main()
