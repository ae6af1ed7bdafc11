"""Times meta-report on made-up runs: the whole command, --status, and one update of the live dashboard.

python benchmarks/large_report.py 200 2000
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.request import Request, urlopen

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from report.made_up_runs import write_large_sweep

from meta_exp.report.live import LiveServer
from meta_exp.runs.folder import RunFolder

POLLS = 5


def command_seconds(*arguments: object) -> float:
    """The processor time of the command, with its start-up."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    words = [sys.executable, "-m", "meta_exp.report.cli", *map(str, arguments)]
    subprocess.run(words, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def live_costs(root: Path, steps: int) -> tuple[float, float, int]:
    """The server's seconds for a poll that finds no change, and its seconds and bytes when one run has a new point."""
    with LiveServer([root], 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.latest()
        started = time.process_time()
        for _ in range(POLLS):
            version, _ = server.latest()
        idle, started = time.process_time() - started, time.process_time()
        run = RunFolder(root / "1")
        run.write_metrics(run.read_metrics())  # Its curve was a link to the one that all the runs share.
        for step in range(steps + 1, steps + 1 + POLLS):
            run.append_metrics({"split": "val", "step": step, "seconds": step / 10, "score": 0.5})
            with urlopen(Request(server.url.replace("/?", "/content?"), headers={"If-None-Match": version})) as answer:
                version, size = answer.headers["ETag"], len(answer.read())
        changed = time.process_time() - started
        server.shutdown()
    return idle / POLLS, changed / POLLS, size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", metavar="RUNS", type=int, nargs="+")
    parser.add_argument("--steps", type=int, default=2000, help="each run's meta-steps, of which every tenth is logged")
    arguments = parser.parse_args()
    print("| runs | report | its size | `--status` | live, no change | live, one run changed | sent |")
    print("|---" * 7 + "|")
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as folder:
            root, page = Path(folder, "sweep"), Path(folder, "report.html")
            write_large_sweep(root, count, arguments.steps)
            written, status = command_seconds(root, "--out", page), command_seconds(root, "--status")
            idle, changed, size = live_costs(root, arguments.steps)
            print(
                f"| {count:,} | {written:.1f} s | {page.stat().st_size / 1e6:.1f} MB | {status:.1f} s "
                f"| {1000 * idle:.0f} ms | {1000 * changed:.0f} ms | {size / 1000:,.0f} kB |"
            )


if __name__ == "__main__":
    main()
