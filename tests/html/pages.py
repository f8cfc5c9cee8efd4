"""Reports to render, and ways to read a page."""

import functools
import re
from dataclasses import replace

import kernlint
from kernlint.analysis.program import ProgramAnalysis
from kernlint.experiment.verify import verdicts
from kernlint.model.verification import (
    FindingRow,
    Interval,
    KernelRow,
    Numerics,
    StoredChange,
    VariantRow,
    Verification,
)
from kernlint.report.diff import document
from kernlint.report.html import render_report
from tests.support import dump, trace

PHONE = {"width": 375, "height": 740}
LAPTOP = {"width": 1366, "height": 800}
# The least contrast of any text, and whether the page is light.
CONTRAST = """() => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const linear = value => (value /= 255) <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const behind = element => {
        const colour = channels(getComputedStyle(element).backgroundColor);
        if (colour[3] !== 0) return colour;
        return element.parentElement ? behind(element.parentElement) : [255, 255, 255];
    };
    const ratios = [...document.querySelectorAll("body *:not(script, svg *, :empty)")].map(
        element => light(channels(getComputedStyle(element).color)) / light(behind(element)));
    return [Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio))), light(behind(document.body)) > 0.5];
}"""


@functools.cache
def report_of(name, traced=False):
    return kernlint.analyze(dump(name), profile=trace(name) if traced else None)


@functools.cache
def page_of(name, traced=False):
    return render_report(report_of(name, traced))


def with_graphs(report, graphs, **changes):
    program = ProgramAnalysis(graphs, {graph.id: report.analyses[0].card for graph in graphs})
    return replace(report, program=program, **changes)


def diff_of(old, new):
    return document.diff_of(old, new, ("old.log", "new.log"))


def go(page, address):
    """Follows a link inside the page, and waits until it is drawn."""
    page.evaluate(
        """address => location.hash === `#${address}` || new Promise(done => {
            addEventListener("hashchange", () => done(), {once: true});
            location.hash = address;
        })""",
        address,
    )


# Follows every link, those in views that are drawn on demand too, and returns the text of each view.
WALK = """async most => {
    const seen = new Map();
    const pending = [...document.querySelectorAll("nav a")].map(link => link.getAttribute("href"));
    while (pending.length && seen.size < most) {
        const address = pending.shift();
        if (seen.has(address)) continue;
        history.replaceState(null, "", address);
        await show();
        const view = document.querySelector(".current");
        seen.set(address, {
            text: view.innerText,
            lost: !document.getElementById("lost").hidden,
            wide: document.documentElement.scrollWidth > innerWidth,
            injected: document.querySelectorAll("marquee, #x").length,
        });
        const links = view.querySelectorAll("a:not(.listing th a)");
        for (const link of links) pending.push(link.getAttribute("href"));
    }
    return Object.fromEntries(seen);
}"""


def walk(page, most=20):
    views = page.evaluate(WALK, most)
    for address, view in views.items():
        assert not (view["lost"] or view["wide"] or view["injected"]), address
        code_shown = address.startswith(("#kernel/", "#change/", "#rule/"))
        leaks = r"\b(undefined|NaN|null)\b|\[object" + ("" if code_shown else r"|\b(None|nan)\b")
        assert not re.search(leaks, view["text"]), address
    return {address: view["text"] for address, view in views.items()}


def column(page, view, key):
    """The values by which a column sorts, from the top. None is unknown."""
    values = page.locator(f"{view} th[data-key={key}]").evaluate(
        "th => [...th.closest('table').tBodies[0].rows].map(row => row.cells[th.cellIndex].dataset.value)"
    )
    return [float(value) if value else None for value in values]


def verification(text="python"):
    """Made-up samples, with a variant for each kind of outcome. `text` goes into every free-text field."""
    base, peak = [1000.0, 1002.0, 998.0], [2.0**30] * 3

    def timed(id_, title, times, peaks=peak, numerics="identical", **fields):
        first = id_ == "baseline"
        time = verdicts.measure(times, () if first else base, verdicts.GPU_TIME)
        memory = verdicts.measure(peaks, () if first else peak, verdicts.GPU_MEMORY)
        return VariantRow(
            id_,
            "baseline" if first else "remedy",
            title,
            StoredChange() if first else StoredChange({"triton.mix_order_reduction": False}),
            "measured",
            *((None, None) if first else (verdicts.verdict_of(time), verdicts.verdict_of(memory))),
            runs=len(times),
            gpu_time_us=time,
            peak_bytes=memory,
            numerics=Numerics(numerics, text),
            **fields,
        )

    kernels = (
        KernelRow(text, text, {"XBLOCK": 4}, 8, 32, 912, Interval(900, 890, 910), True),
        KernelRow("other"),
    )
    findings = (FindingRow("mix-order-overfusion", "warning", text, "f"),)
    variants = (
        timed("baseline", "baseline", base, kernels=kernels, findings=findings, torch_version="2.11.0"),
        timed("v1", f"faster {text}", [800.0, 802.0, 798.0], [2.0**29] * 3, findings_gone=findings),
        timed("v2", "far slower", [12000.0, 12010.0, 11990.0]),
        timed("v3", "wrong", [1000.0, 1001.0, 999.0], numerics="different"),
        timed("v4", "timed once", [950.0], [2.0**30]),
        VariantRow("v5", "setting", "crashes", StoredChange({"a": text}), "crashed", detail=text, log=text),
        VariantRow("v6", "remedy", "no effect", StoredChange(), "same code", "no change", "no change"),
    )
    return Verification((text, "train.py"), variants, "v1", None, 3, 0.99, text, 5, 10, 1, text, (text,))
