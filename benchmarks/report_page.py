"""Times the dashboard of a large search in Chromium: opening it, filtering it, and following 100 ticked curves.

python benchmarks/report_page.py 2000

The made-up runs are all settings of one problem, which is the worst case.
"""

import argparse
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from meta_exp.evaluation.selection import Run
from meta_exp.report.live import LiveServer
from meta_exp.report.page import write_text_output
from meta_exp.runs.folder import RunFolder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from report import browsers
from report.made_up_runs import add_row, write_run
from report.made_up_searches import draw_configs, true_score
from report.pages import Page

METHODS = ["maml", "fomaml", "lstm", "anil", "reptile"]
STEPS = 3000  # Logged every 10, that gives as many points as a curve can have.
# It returns when the charts in sight are drawn and the page is painted.
SETTLE = """const done = arguments[0];
const finish = () => requestAnimationFrame(() => setTimeout(done));
const look = () => ([...undrawn.keys()].some(isNear) ? setTimeout(look, 5) : finish());
look();"""


def write_search(root: Path, n_runs: int) -> None:
    noise = np.random.default_rng(0)
    for number, config in enumerate(draw_configs(n_runs)):
        test = noise.uniform(0.8, 1, 600).tolist()
        write_run(root / str(number), METHODS[number % 5], true_score(config), test, steps=STEPS, config=config)


def timed(page: Page, name: str, action: Callable[[], object]) -> None:
    def busy_seconds() -> float:
        metrics = page.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    before, started = busy_seconds(), time.perf_counter()
    action()
    page.driver.execute_async_script(SETTLE)
    print(f"| {name} | {time.perf_counter() - started:.2f} s | {busy_seconds() - before:.2f} s |", flush=True)


def train(folder: Path, seconds: int) -> None:
    """Eight runs each log a row a second."""
    runs = [Run.read(RunFolder(folder / str(number))) for number in range(8)]
    for second in range(1, seconds + 1):
        for run in runs:
            add_row(run, "train", STEPS + 10 * second)
        time.sleep(1)


def measure(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, LiveServer([folder], 0) as server:
        write_text_output(file := Path(scratch, "report.html"), (report := server.latest()[1]).html())
        print(f"{len(report.model.runs):,} runs make a page of {file.stat().st_size / 1e6:.1f} MB.\n")
        print("| | wall time | the page's processor time |\n|---|---|---|")
        with browsers.launch(scratch) as driver:
            page = Page(driver, scratch)
            page.resize(1366, 768)
            driver.get(Path(scratch).as_uri())  # so that the process which is measured is the one that opens the page
            driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
            timed(page, "open", lambda: driver.get(file.as_uri()))
            for text in ("l", "lstm", "inner_steps=2", ""):
                timed(page, f"filter by `{text}`" if text else "clear the filter", lambda text=text: page.filter(text))
            timed(page, "sort the runs", lambda: page.click("#runs th", "Validation"))

            threading.Thread(target=server.serve_forever, daemon=True).start()
            first = [row.id for row in report.model.problems[0].rows if int(row.runs[0].folder.path.name) < 100]
            page.open(f"{server.url}#section=curves&on={','.join(first)}")
            driver.execute_async_script(SETTLE)
            driver.execute_cdp_cmd("Performance.disable", {})
            driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
            timed(page, "follow 100 ticked curves", lambda: train(folder, 15))
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=int)
    with tempfile.TemporaryDirectory() as scratch:
        write_search(Path(scratch), parser.parse_args().runs)
        measure(Path(scratch))


if __name__ == "__main__":
    main()
