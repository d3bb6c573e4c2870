"""Prometheus recording rules, and alerts derived from the classes' service levels."""

from importlib.resources import files

import jinja2

from logisched.model.site import Site
from logisched.monitor.report import promises


def render_rules(site: Site) -> str:
    """A Prometheus rule file for this site."""
    text = files(__package__).joinpath("rules.yml.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        variable_start_string="<<",  # Prometheus has the braces
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.from_string(text).render(
        promises=promises(site.job_classes()), target=site.monitor.service_level_target
    )
