"""One self-contained dashboard for any runs and sweeps. docs/dashboards.md describes it."""

from meta_exp.report.page import write_report

__all__ = ["write_report"]
