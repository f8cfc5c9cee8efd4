"""The size of the HTML report, and how soon a large one can be used in Chromium.

    python benchmarks/html_report.py [--kernels 2000] [--runs 5]

Exits 1 if a target is missed. It needs Playwright and `chromium` on PATH.
"""

import argparse
import lzma
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from corpus import dump_path, trace_path
from playwright.sync_api import sync_playwright

import kernlint
from kernlint.report.html import render_report

DUMP = "decoder_recurrent"
MOST_BYTES = 2_000_000
MOST_SECONDS = 2.0
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def large_report(folder, kernels, each):
    """Copies of the dump under other names, with all their findings, sources and buffers."""
    text = lzma.decompress(dump_path(DUMP).read_bytes()).decode()
    copies = (text.replace("_fused_", f"_fused_copy{number}_") for number in range(-(-kernels // each)))
    log = folder / "large.log"
    log.write_text("".join(copies))
    return kernlint.analyze(log)


def timed(page, action, shows):
    """Seconds until `shows` is there and painted, with the cost of driving the browser."""
    start = time.perf_counter()
    action()
    page.locator(shows).first.wait_for(state="attached")
    page.evaluate(PAINTED)
    return time.perf_counter() - start


def one_visit(browser, url):
    page = browser.new_page(viewport={"width": 1366, "height": 800})

    def press(selector):
        return lambda: page.locator(selector).first.dispatch_event("click")

    steps = {
        "open": (lambda: page.goto(url), "#findings.current .finding"),
        "kernel table": (press("nav a[href='#kernels']"), "#kernels.current .pager"),
        "sort": (press("#kernels [data-key=bytes] button"), "#kernels [aria-sort]"),
        "search": (lambda: page.fill("#kernels input", "softmax"), "#kernels .pager :text('match')"),
        "kernel view": (press("#kernels tbody .name"), "#kernel.current .listing"),
    }
    seconds = {label: timed(page, *step) for label, step in steps.items()}
    deep_link = page.url
    seconds["register chart"] = timed(page, press("nav a[href='#registers']"), "#registers.current .pager")
    seconds["memory timeline"] = timed(page, press("nav a[href='#memory']"), "#memory.current .timeline")
    page.close()
    page = browser.new_page(viewport={"width": 1366, "height": 800})
    seconds["open at a kernel"] = timed(page, lambda: page.goto(deep_link), "#kernel.current .listing")
    page.close()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kernels", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()

    small = kernlint.analyze(dump_path(DUMP), profile=trace_path(DUMP))
    size = len(render_report(small))
    print(f"{DUMP} with its trace: {size / 1e6:.2f} MB (target: under {MOST_BYTES / 1e6:.0f})")

    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        report = large_report(Path(name), arguments.kernels, sum(len(g.kernels) for g in small.graphs))
        kernels = sum(len(graph.kernels) for graph in report.graphs)
        if kernels < arguments.kernels:
            sys.exit(f"only {kernels} kernels were read")
        start = time.process_time()
        text = render_report(report)
        spent = time.process_time() - start
        print(f"{kernels} kernels, {len(report.graphs)} graphs: {len(text) / 1e6:.1f} MB, {spent:.1f} CPU s")
        path = Path(name) / "report.html"
        path.write_text(text)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        print(
            f"Chromium {browser.version}; seconds over {arguments.runs} visits (target: under {MOST_SECONDS})"
        )
        visits = [one_visit(browser, path.as_uri()) for _ in range(arguments.runs)]

    medians = {label: statistics.median(visit[label] for visit in visits) for label in visits[0]}
    for label, median in medians.items():
        print(f"  {label:18} median {median:.2f}  worst {max(visit[label] for visit in visits):.2f}")
    return int(size >= MOST_BYTES or max(medians.values()) >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
