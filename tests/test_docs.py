"""Runs each page's `bash` and `python` blocks in order in an empty directory, and checks links.

Commands that take long, or need a cluster, are in `text` blocks. Those of cfdetect must parse.
"""

import doctest
import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from cfdetect import Scenario
from cfdetect.cli.main import parse_command_line

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
parametrize_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if dict(read_code_blocks(p)).keys() - {"text"}],
    ids=lambda page: page.name,
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    namespace = {}
    for language, code in read_code_blocks(page):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        elif language == "bash":
            subprocess.run(["bash", "-euc", code], check=True)


@parametrize_page
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@parametrize_page
def test_commands_parse(page):
    for _, code in read_code_blocks(page):
        for command in re.findall(r"^cfdetect (.*)", code.replace("\\\n", ""), re.MULTILINE):
            parse_command_line(shlex.split(command, comments=True))


def test_every_scenario_field_is_documented():
    text = (ROOT / "docs/scenarios.md").read_text("utf-8")
    assert [field for field in vars(Scenario()) if f"`{field}`" not in text] == []


@pytest.mark.parametrize(
    "path",
    [path for path in (ROOT / "cfdetect").rglob("*.py") if b">>>" in path.read_bytes()],
    ids=lambda path: path.name,
)
def test_docstring_examples(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    assert doctest.testmod(module).failed == 0
