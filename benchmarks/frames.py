"""How long reading a data frame takes beside the rest of a prediction, in each library.

python benchmarks/frames.py MODEL DATA.csv
"""

import sys
import time
import timeit
import warnings
from functools import partial

import pandas as pd
import polars as pl
import pyarrow as pa

import softwood


def microseconds(call, number):
    return 1e6 * min(timeit.repeat(call, timer=time.process_time, number=number, repeat=7)) / number


def main(folder, file):
    warnings.simplefilter("ignore", softwood.DataWarning)
    model = softwood.load(folder)
    table = pd.read_csv(file)[model.columns]
    levels = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    print(f"{'microseconds':20}{'rows':>8}{'parse':>10}{'predict':>10}")
    for rows, number in (1, 100), (len(table), 1):
        frames = {
            "pandas": table[:rows],
            "pandas categories": levels[:rows],
            "polars": pl.from_pandas(table[:rows]),
            "Arrow": pa.table(table[:rows]),
        }
        for name, frame in frames.items():
            parse, predict = (
                microseconds(partial(call, frame), number)
                for call in (model.schema.parse, model.predict)
            )
            print(f"{name:20}{rows:8}{parse:10.0f}{predict:10.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
