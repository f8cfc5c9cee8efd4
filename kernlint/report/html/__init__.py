"""Self-contained HTML pages: one file that opens offline and makes no request."""

from kernlint.report.html.diff import render_diff
from kernlint.report.html.plan import render_plans
from kernlint.report.html.report import render_report
from kernlint.report.html.verification import render_verification

__all__ = ["render_diff", "render_plans", "render_report", "render_verification"]
