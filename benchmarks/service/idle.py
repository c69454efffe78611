"""What a server costs while nobody asks it anything, with many models that have all been taught."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import softwood
from benchmarks import report
from benchmarks.service.load import softwood as serve
from benchmarks.service.serving import EXAMPLES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--log", action="store_true", help="with the prediction log on")
    args = parser.parse_args()
    rows = softwood.load(EXAMPLES / "penguins").sample_rows(5)
    with tempfile.TemporaryDirectory() as models:
        names = [f"model-{at}" for at in range(args.models)]
        for name in names:
            shutil.copytree(EXAMPLES / "penguins", Path(models, name))
        flags = ["--log-predictions=1"] * args.log
        with (
            serve(Path(models), ready="/v2/health/ready", flags=flags) as server,
            softwood.Client(server.url) as client,
        ):
            for name in names:
                client.teach(name, rows, ["Adelie"] * len(rows))
                client.predict(name, rows)
            time.sleep(6)
            before = server.cpu_seconds()
            time.sleep(args.seconds)
            share = (server.cpu_seconds() - before) / args.seconds
            line = [
                args.models,
                f"{share:.1%}",
                server.process.num_threads(),
                f"{server.megabytes():.0f}",
            ]
    report.table(["taught models", "share of a core", "threads", "resident MB"], [line])


if __name__ == "__main__":
    main()
