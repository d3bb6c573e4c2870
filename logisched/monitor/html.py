"""A report as one HTML page that needs nothing else: no script, font or image from elsewhere."""

from importlib.resources import files

import jinja2

from logisched.monitor import summary
from logisched.monitor.report import Report


def render_html(report: Report, title: str = "Cluster report") -> str:
    """The page, with its charts inline."""
    from logisched.monitor import plots  # matplotlib takes half a second, and 35 MB

    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        title=title,
        report=report,
        period=summary.period(report),
        headlines=summary.headlines(report),
        sections=summary.sections(report),
        charts=plots.draw(report),
    )
