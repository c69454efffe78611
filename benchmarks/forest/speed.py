"""`model.predict` against LightGBM at its defaults, and the same booster compiled by tl2cgen.

All on one thread. softwood gets a batch as a data frame, and one row as a list. The peers get
arrays that are already coded, which is their quickest way from Python. It needs gcc.
"""

import argparse
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import tl2cgen
import treelite

import softwood
from benchmarks import datasets, report
from benchmarks.forest.peers import Peer, coded
from benchmarks.timing import least_seconds

BATCH = 10_000
SINGLES = 300


def compiled(booster, folder: Path) -> tl2cgen.Predictor:
    """Compiling takes minutes, so the library is kept under its booster's checksum."""
    library = folder / f"{zlib.crc32(booster.model_to_string().encode()):08x}.so"
    if not library.exists():
        trees = treelite.frontend.from_lightgbm(booster)
        settings = {"quantize": 1, "parallel_comp": 16}
        tl2cgen.export_lib(trees, "gcc", library, settings, options=["-O3", "-march=native"])
    return tl2cgen.Predictor(library, nthread=1)


def compare(table: str, options: argparse.Namespace) -> list[str]:
    rows, labels = datasets.table(options.data, table, "train")
    model = softwood.load(options.models / table, threads=1)
    peer = Peer("LightGBM", table in datasets.REGRESSION, seed=0, threads=1).fit(rows, labels)
    booster = partial(peer.model.booster_.predict, num_threads=1)
    test = datasets.table(options.data, table, "test")[0]
    frame = test.sample(BATCH, replace=True, random_state=0)
    codes = {
        name: column.cat.codes.where(column.notna())
        for name, column in coded(frame, peer.categories)[list(peer.categories)].items()
    }
    array = np.ascontiguousarray(frame.assign(**codes), dtype=float)
    predictor = compiled(peer.model.booster_, options.models)

    def fast(some: np.ndarray) -> np.ndarray:
        return predictor.predict(tl2cgen.DMatrix(some))

    np.testing.assert_allclose(fast(array).ravel(), booster(array).ravel(), rtol=1e-4, atol=1e-6)
    batches = [partial(model.predict, frame), partial(booster, array), partial(fast, array)]
    listed = [[row] for row in frame[:SINGLES].to_numpy(object).tolist()]
    singles = [
        (model.predict, listed),
        *((each, array[:SINGLES, None]) for each in (booster, fast)),
    ]
    calls = [lambda each=each: list(map(*each)) for each in singles]
    cells = [table]
    for times in (
        least_seconds(batches, options.repeats) / BATCH,
        least_seconds(calls, options.repeats) / SINGLES,
    ):
        ours, *others = 1e6 * times
        cells += [f"{ours:.2f}", *(f"{each:.2f} ({each / ours:.1f}×)" for each in others)]  # noqa: RUF001
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True, help="from accuracy.py --save")
    parser.add_argument("--tables", nargs="+", default=datasets.TABLES)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print("Microseconds a row: for 10,000 rows and then for one, with softwood's speed-up\n")
    header = ["table", *["softwood", "LightGBM", "compiled"] * 2]
    report.table(header, (compare(table, options) for table in options.tables))


if __name__ == "__main__":
    main()
