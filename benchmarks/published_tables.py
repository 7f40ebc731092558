"""Rerun the published tables on learning kernels and on deep models, and print ours beside each figure."""

import importlib
import time

import numpy as np

import common

TABLES = ["chapelle", "lanckriet", "ong", "bach", "argyriou", "varma", "salimbeni", "wilson"]


def show(row):
    ours = f"{np.mean(row.values):.4g} ± {np.std(row.values, ddof=1):.2g}"
    published = " ± ".join(f"{figure:g}" for figure in (row.published, row.deviation) if figure is not None)
    verdict = "" if row.published is None else "yes" if row.within else "no"
    print(f"| {row.case} | {row.method} | {ours} | {published} | {verdict} |", flush=True)


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=2)
    parser.add_argument("--data", required=True, help="the folder of data sets")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    options = parser.parse_args()
    common.start(options, "scikit-learn")
    for name in options.only:
        table, begun = importlib.import_module(f"tables.{name}"), time.perf_counter()
        print(f"\n{table.__doc__.splitlines()[0]}\n")
        print("| case | method | ours | published | within a deviation, or better |\n" + "| --- " * 5 + "|")
        for row in table.rows(options.data):
            show(row)
        print(f"\n{time.perf_counter() - begun:.0f} s")
