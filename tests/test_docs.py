"""Check the manual against the code: its examples run, its links resolve, and its API reference is current.

A `python` code block is executed, and a `py` block is not. A block with `title="NAME"` is written to the file NAME.
"""

import re
import runpy
import sys
import types
from pathlib import Path

import fake_open_meteo as open_meteo
import pytest

from hailo_lab import Lab

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "training" / "README.md", *sorted(DOCS.glob("*.md"))]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def find_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def find_anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def example_directory(page, tmp_path, monkeypatch):
    """Write the page's titled blocks to a temporary working directory, from which they can be imported."""
    files = re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', page.read_text(encoding="utf-8"), re.S | re.M)
    for name, content in files:
        (tmp_path / name).write_text(content, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name, _ in files:
        sys.modules.pop(name.removesuffix(".py"), None)


@pytest.mark.model
@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=get_page_id)
def test_examples_run(page, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    with open_meteo.run_server(matches_any_location=True) as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        try:
            for example in find_examples(page):
                exec(compile(example, page.name, "exec"), vars(module))
        finally:
            for value in vars(module).values():
                if isinstance(value, Lab):
                    value.close()
    assert any(not name.startswith("__") for name in vars(module))


@pytest.mark.parametrize("page", [DOCS / "tutorial.md"], ids=get_page_id)
def test_tutorial_unit_tests_pass(example_directory):
    namespace = runpy.run_path(str(example_directory / "test_garden.py"))
    tests = [function for name, function in namespace.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve_to_files_and_headings(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_architecture_names_existing_files():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (DOCS / "architecture.md").read_text(encoding="utf-8"))
    assert paths
    assert [path for path in paths if not any((base / path).exists() for base in (ROOT, ROOT / "hailo_lab"))] == []


def test_api_reference_is_current():
    expected = runpy.run_path(str(DOCS / "generate_api.py"))["generate_page"]()
    assert (DOCS / "api.md").read_text(encoding="utf-8") == expected, "Run `python docs/generate_api.py`."
