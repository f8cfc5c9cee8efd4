"""Self-contained HTML pages: one file that opens offline and makes no request."""

from kernlint.report.html.report import render_report

__all__ = ["render_report"]
