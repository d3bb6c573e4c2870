import re
import tomllib
from pathlib import Path

from logisched.model.site import Site

PAGE = (Path(__file__).parents[3] / "docs/allocation.md").read_text(encoding="utf-8")


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("day.json").write_text(*examples("json"))
    names = {}
    for code in examples("python"):
        exec(code, names)
    assert names["best"].left_out == {}
    assert Site(**tomllib.loads(*examples("toml"))).control.services["eta"].swap_cap == 2
