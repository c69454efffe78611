"""Run the Spark example on a local cluster of two executors, and check it against one process.

python -m benchmarks.large.spark [--rows 200000]     # needs pyspark and Java
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyspark
from sklearn.datasets import load_diabetes

import softwood
from benchmarks import report

ROOT = Path(__file__).parents[2]


def agreement(name: str, rows: pd.DataFrame, folder: Path) -> list:
    (folder / "in").mkdir(parents=True)
    for part in range(4):
        rows[part::4].to_parquet(folder / f"in/{part}.parquet", index=False)
    home, model = Path(pyspark.__file__).parent, ROOT / "models" / name
    command = [home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]"]
    command += ["--conf", "spark.ui.enabled=false", ROOT / "examples/score_with_spark.py"]
    local = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": home, "PYSPARK_PYTHON": sys.executable}
    local |= {"SPARK_SCALA_VERSION": "2.13"}
    subprocess.run(
        [*command, model, folder / "in", folder / "out"], env=os.environ | local, check=True
    )
    scored = pd.read_parquet(folder / "out")
    return [name, len(scored), (scored["prediction"] == softwood.load(model).predict(scored)).sum()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--models", nargs="+", default=["penguins", "diabetes"])
    options = parser.parse_args()
    tables = {
        "penguins": pd.read_csv(ROOT / "models/penguins.csv"),
        "diabetes": load_diabetes(as_frame=True, scaled=False).data,
    }
    with tempfile.TemporaryDirectory() as scratch:
        found = [
            agreement(
                name, table.sample(options.rows, replace=True, random_state=0), Path(scratch, name)
            )
            for name, table in tables.items()
            if name in options.models
        ]
    report.table(["model", "rows scored", "equal to one process's"], found)


if __name__ == "__main__":
    main()
