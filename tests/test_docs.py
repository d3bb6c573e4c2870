"""The manual's examples run, its configs load, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from logisched.config import load_site

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ("classes", "pipelines", "services", "simulation", "workloads")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUNNABLE)])
def test_python_examples_run(page, local_client, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(ROOT / page, "python")))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, stderr=subprocess.PIPE)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configs_load_and_links_resolve(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "logisched.toml").write_text(text)
        assert load_site(tmp_path / "logisched.toml").job_classes()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
