"""Waits, utilization, success, cost and service levels, from a cluster, a dump or a simulation."""

from logisched.model.errors import extra

with extra("monitor"):
    from logisched.monitor.dumps import analyze_dump
    from logisched.monitor.exporter import Exporter
    from logisched.monitor.history import History, history_path
    from logisched.monitor.html import render_html
    from logisched.monitor.reader import Monitor
    from logisched.monitor.report import Report, analyze
    from logisched.monitor.rules import render_rules

__all__ = [
    "Exporter",
    "History",
    "Monitor",
    "Report",
    "analyze",
    "analyze_dump",
    "history_path",
    "render_html",
    "render_rules",
]
