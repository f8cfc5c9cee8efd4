"""One set of records gives the JSON, its page in the docs, and every other format."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass, replace

from kernlint.model.finding import Remedy
from kernlint.model.run import UserLine
from kernlint.model.source import Location, Skipped
from kernlint.report import formats
from kernlint.report.document import document_of
from kernlint.report.html import render_report
from kernlint.report.json_report import render_json
from kernlint.report.kernel_table import render_kernels
from tests.support import ROOT, analyzed

SPILL = "tall_rmsnorm_8192"


def first_finding_with(**changes):
    report = analyzed(SPILL)
    changed = replace(report, findings=(replace(report.findings[0], **changes),))
    return json.loads(render_json(changed))["findings"][0]


def test_the_json_page_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "json_page.py"], text=True)
    assert generated == (ROOT / "docs" / "json.md").read_text(), "python scripts/json_page.py > docs/json.md"


def test_a_new_field_of_the_model_stays_out_of_the_json():
    @dataclass(frozen=True)
    class Wider(Remedy):
        extra: int = 1

    (remedy,) = first_finding_with(remedies=(Wider("source", "write it"),))["remedies"]
    assert set(remedy) == {"kind", "summary", "options", "config", "lowering", "rewrite", "caveat", "code"}


def test_the_json_names_a_line_of_the_users_without_its_code():
    place = replace(analyzed(SPILL).findings[0].occurrences[0], user_line=UserLine("model.py", 7, "x = y"))
    finding = first_finding_with(occurrences=(place,))
    assert finding["user_line"] == finding["occurrences"][0]["user_line"] == {"path": "model.py", "line": 7}


def test_only_the_json_is_rounded_and_lacks_what_has_no_description():
    kernel = document_of(analyzed(SPILL)).graphs[1].kernels[0]
    written = json.loads(render_json(analyzed(SPILL)))["graphs"][1]["kernels"][0]
    assert written["floor_us"] == round(kernel.floor_us, 2) != kernel.floor_us
    assert kernel.likely and "likely" not in written


def test_a_path_that_is_not_utf_8_survives():
    report = replace(analyzed(SPILL), skipped=(Skipped(Location("caf\udce9.log", 1), "unreadable"),))
    assert json.loads(render_json(report))["skipped"][0]["location"]["path"] == "caf\udce9.log"


def test_a_new_column_of_a_kernel_reaches_both_tables_and_its_view(monkeypatch):
    column = formats.KernelColumn("rsplit_loop_loads", "count", "in loop", "Loads in the loop")
    monkeypatch.setattr(formats, "_KERNEL_COLUMNS", (column,))
    assert re.search(r"kind +in loop.*\n *249 +mix_order +4 ", render_kernels(analyzed(SPILL)))
    page = render_report(analyzed(SPILL))
    assert re.search(r'>In loop<.*<td>mix_order</td>\s*<td class="number" data-value="4">', page, re.S)
    assert '["Loads in the loop","4",' in page
