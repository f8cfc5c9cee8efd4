"""Self-contained HTML pages: one file that opens offline and makes no request."""

from kernlint.report.html.diff import render_diff
from kernlint.report.html.report import render_report
from kernlint.report.html.verification import render_verification

__all__ = ["render_diff", "render_report", "render_verification"]
