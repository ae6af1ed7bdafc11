"""The time and memory of opening a generated table and reading each of its columns.

python benchmarks/tables.py [ROWS] [SUFFIX ...]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from meta_exp.data.tables.table import read_table


def write(file: Path, n_rows: int) -> None:
    """Twenty columns: a group, a sentence that needs quotes, and 18 of numbers."""
    random = np.random.default_rng(0)
    numbers = {f"x{place}": random.normal(size=n_rows).round(6) for place in range(18)}
    groups = pl.Series(random.integers(1000, size=n_rows)).cast(pl.String)
    frame = pl.DataFrame({"group": "group " + groups, "text": "A sentence, which is about " + groups, **numbers})
    writers = {".csv": "write_csv", ".jsonl": "write_ndjson", ".parquet": "write_parquet", ".xlsx": "write_excel"}
    getattr(frame, writers[file.suffix])(file)


def read(file: Path) -> None:
    start = time.process_time()
    table = read_table(file)
    columns = [table.numbers(name) if table.is_numeric(name) else table.labels(name) for name in table.names]
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{file.suffix}: {len(table):,} rows of {len(columns)} columns, {seconds:.1f} CPU-seconds, peak {peak:.2f} GB"
    )


def in_own_process(work: object, *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for suffix in sys.argv[2:] or ["csv", "jsonl", "parquet"]:
            file = Path(folder) / f"table.{suffix}"
            in_own_process(write, file, int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
            in_own_process(read, file)
