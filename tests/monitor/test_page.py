import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

from logisched.model.site import Site
from logisched.monitor import analyze, render_html
from tests.monitor.helpers import job, mixed_jobs

MARKUP = "<img src=x onerror=alert(1)>$\\bad$"

# The page forbids scripts, so a second page frames it and measures what Chromium laid out.
PROBE = """<iframe src="report.html" width="{width}" height="900" onload="
  const page = this.contentDocument, sizes = [...page.querySelectorAll('svg')].map(
    chart => chart.getBoundingClientRect());
  document.body.textContent = [
    'charts=' + sizes.filter(size => size.width > 250 && size.height > 100).length,
    'images=' + page.images.length,
    'requests=' + this.contentWindow.performance.getEntriesByType('resource').length,
    'overflows=' + (page.documentElement.scrollWidth > {width}),
    'text=' + encodeURIComponent(page.body.innerText)].join(' ');
"></iframe>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    odd = job(1, start=0, end=9, account=MARKUP, partition=MARKUP, gpu_type=MARKUP)
    report = analyze([*mixed_jobs(), odd], Site(costs={"gpu_hour": 2}), capacity={"gpu": 16})
    (folder / "report.html").write_text(render_html(report, title=MARKUP), encoding="utf-8")
    return folder


@pytest.mark.parametrize("width", [1200, 380])
def test_chromium_shows_the_charts_and_users_text_as_text(folder, tmp_path, width):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    (folder / "probe.html").write_text(PROBE.format(width=width))
    options = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"),
        *(f"--user-data-dir={tmp_path}", "--dump-dom"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    command = [chromium, *options, (folder / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=240).stdout
    seen = dict(re.findall(r"(\w+)=([^\s<]+)", dom))
    text = unquote(seen.pop("text"))
    assert seen == {"charts": "4", "images": "0", "requests": "0", "overflows": "false"}
    assert text.count(MARKUP) == 4
    assert re.search(r"Started\s+61\s+Wait P50", text)
    assert "Class dispatch waits long" in text
