"""Time the report of a large cohort in Chromium, from a key press to the next case's first paint.

    python scripts/benchmark_report.py OUT --cases 500

OUT is an output directory of `segment`. Its cases are repeated up to the number --cases.
"""

import shutil
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from benchmarking import make_cohort
from entry_point import create_parser
from playwright.sync_api import CDPSession, Page, sync_playwright

from atriumseg.store.summary import write_summary

# Returns the milliseconds until the frame that shows the next case has been painted.
KEY_PRESS_SCRIPT = """async (key) => {
  const start = performance.now(), waitForFrame = () => new Promise(requestAnimationFrame);
  dispatchEvent(new KeyboardEvent("keydown", { key }));
  do await waitForFrame();
  while (document.getElementById("viewer").dataset.state !== "shown");
  await new Promise((resolve) => setTimeout(resolve));
  return performance.now() - start;
}"""
PAUSE_MS, PRESS_COUNT = 1000, 20


def read_thread_seconds(session: CDPSession) -> float:
    metrics = session.send("Performance.getMetrics")["metrics"]
    return float(next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime"))


def time_presses(page: Page, session: CDPSession, pause_ms: int) -> str:
    """Describe the elapsed time of a verdict, and the page's main thread's CPU time within it."""
    elapsed_seconds, cpu_seconds = [], []
    for _ in range(PRESS_COUNT):
        page.wait_for_timeout(pause_ms)
        start = read_thread_seconds(session)
        elapsed_seconds.append(page.evaluate(KEY_PRESS_SCRIPT, "a") / 1000)
        cpu_seconds.append(read_thread_seconds(session) - start)
    return " | ".join(
        f"Median {np.median(seconds):.2f} s, at most {max(seconds):.2f} s"
        for seconds in (elapsed_seconds, cpu_seconds)
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--cases", type=int, default=500)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        make_cohort(arguments.output_dir, directory := Path(name), arguments.cases)
        start = time.perf_counter()
        write_summary(directory)
        print(f"| Writing the table and the report | {time.perf_counter() - start:.2f} s |")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        start = time.perf_counter()
        page.goto((directory / "report.html").as_uri())
        page.wait_for_selector("#viewer[data-state=shown]")
        print(f"| Opening the report | {time.perf_counter() - start:.2f} s |")
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        for colouring, pause_ms in product(("parts", "wall"), (PAUSE_MS, 0)):
            if page.is_enabled(selector := f"button[value={colouring}]"):
                page.click(selector)
                times = time_presses(page, session, pause_ms)
                print(f"| The next case by {colouring}, after {pause_ms} ms | {times} |")


if __name__ == "__main__":
    main()
