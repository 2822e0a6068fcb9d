"""The links and the source files that the documentation and the source refer to."""

import re

import pytest

from helpers import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read_prose(path):
    """Return the text of the Markdown file at `path`, without its code blocks."""
    return re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL)


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(page, link):
    file_name, _, anchor = link.partition("#")
    target = page.parent / file_name if file_name else page
    return target.exists() and (not anchor or list_anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_have_one_target(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page))
    assert [link for link in links if not is_valid_link(page, link)] == []


def test_cited_pages_and_scripts_exist():
    patterns = "bundle/**/*.py", "scripts/*.py", "configs/*", "docs/*.md", "README.md"
    text = " ".join(path.read_text("utf-8") for glob in patterns for path in ROOT.glob(glob))
    cited_paths = set(re.findall(r"\b(?:docs/\w+\.md|scripts/\w+\.py)\b", text))
    assert "scripts/benchmark.py" in cited_paths
    assert [path for path in cited_paths if not (ROOT / path).is_file()] == []
