"""The manual's examples run, its commands and configs are valid, and its links lead somewhere."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from logisched.config import parse_site
from logisched_cli.main import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ("allocation.md", "testing.md")  # One needs a file, and one is for pytest.

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    for token in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        yield token
        yield from token.children or ()


def blocks(page, *languages):
    return [
        each.content for each in tokens(page) if each.type == "fence" and each.info in languages
    ]


def commands(page):
    """The words after `logisched` in the page's shell blocks and inline code."""
    texts = [each.content for each in tokens(page) if each.type in ("code_inline", "code_block")]
    texts += blocks(page, "sh")
    texts += re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    for text in texts:
        plain = re.sub(r"'[^']*'|\"[^\"]*\"", "QUOTED", text).replace("\\\n", " ")
        for call in re.finditer(r"(?:^|[ /])logisched(?= ([^|&;>#\n]*))", plain, re.MULTILINE):
            yield shlex.split(call[1])


def unknown_words(words):
    """Commands and options that the CLI does not have."""
    command = typer.main.get_command(build_app())
    for word in words[: words.index("--")] if "--" in words else words:
        if word.startswith("-") and word != "-":
            known = {name for each in command.params for name in each.opts + each.secondary_opts}
            if word.partition("=")[0] not in {*known, "--help"}:
                yield word
        elif hasattr(command, "commands"):
            if word not in command.commands:
                yield word
                return
            command = command.commands[word]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, local_client, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, stderr=subprocess.PIPE)
    assert done.returncode == 0, done.stderr.decode()


@every_page
def test_commands_and_their_options_exist(page):
    wrong = {" ".join(words): list(unknown_words(words)) for words in commands(page)}
    assert {command: words for command, words in wrong.items() if words} == {}


def test_a_wrong_command_or_option_would_be_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```sh\nlogisched cluster exec --nme a -- logisched sbmit --x\n```")
    assert [list(unknown_words(words)) for words in commands(page)] == [["--nme"], ["sbmit"]]


@every_page
def test_configs_load_and_fragments_import_what_exists(page):
    for text in blocks(page, "toml"):
        assert parse_site(text, page.name).job_classes()
    for text in blocks(page, "py"):  # Examples that need what a test does not have.
        imports = [each for each in ast.parse(text).body if isinstance(each, ast.ImportFrom)]
        exec("\n".join(map(ast.unparse, imports)), {})


@every_page
def test_links_resolve(page):
    pictures = re.findall('<img src="(.*?)"', page.read_text(encoding="utf-8"))
    for link in pictures + [each.attrGet("href") or each.attrGet("src") for each in tokens(page)]:
        if not link or link.startswith("http"):
            continue
        target, _, anchor = link.partition("#")
        linked = page.parent / target if target else page
        assert linked.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    links = {token.attrGet("href") for token in tokens(PAGES[0])}
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= links
