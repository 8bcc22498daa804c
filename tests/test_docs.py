"""The README and the manual: examples run, links lead somewhere, and the reference is complete."""

import importlib
import re
import sys
import types
from pathlib import Path

import pytest

import riemspd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INTERNAL = {"backends", "stats", "storage"}
FOLDERS = {path.parent.name for path in Path(riemspd.__file__).parent.glob("*/__init__.py")}
PACKAGES = ["riemspd", *(f"riemspd.{name}" for name in FOLDERS - INTERNAL)]
BLOCK = re.compile(r"(<!-- not run: .*-->\s*)?^```python\n((?s:.*?))^```", re.MULTILINE)


def examples(text):
    """Each Python block, at its own line number, unless `<!-- not run: why -->` precedes it."""
    blocks = [match for match in BLOCK.finditer(text) if not match[1]]
    return ["\n" * text.count("\n", 0, match.start(2)) + match[2] for match in blocks]


def read(page):
    return page.read_text(encoding="utf-8")


def test_blocks_are_found_at_their_lines():
    text = "```python\na\n```\n<!-- not run: why -->\n```python\nb\n```\n```sh\nc\n```\n"
    assert examples(text + "```python\nd\n```") == ["\na\n", "\n" * 11 + "d\n"]


@pytest.mark.parametrize("page", [p for p in PAGES if examples(read(p))], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = types.ModuleType(f"example_{page.stem}")
    monkeypatch.setitem(sys.modules, namespace.__name__, namespace)  # so that its classes pickle
    for code in examples(read(page)):
        exec(compile(code, page, "exec"), vars(namespace))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    prose = re.sub(r"(?s)```.*?```", "", read(page))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_the_reference_lists_every_public_name(package):
    listed = set(re.findall(r"\w+", read(ROOT / "docs" / "api.md")))
    assert set(importlib.import_module(package).__all__) - listed == set()
