"""Check the documentation's relative links, and run the pages that no other test runs."""

import re
from pathlib import Path

import pytest

from tests.support import ROOT, local_only, run_documented_commands

DOCS_DIRECTORY = ROOT / "docs"
MARKDOWN_PATHS = [
    *(ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")),
    *sorted(DOCS_DIRECTORY.rglob("*.md")),
]
EXCLUDED_GUIDES = {
    "diagnose-a-failed-night.md",  # tests/report/test_cause.py
    "evaluate-a-classifier.md",  # tests/classification/test_tables.py
    "resolve-an-undecided-verdict.md",  # tests/nightly/test_undecided.py
    "send-the-verdict.md",  # tests/report/test_recipes.py
    "run-on-a-cluster.md",  # requires a cluster
}
RUNNABLE_PAGES = ["tutorial.md"] + [
    f"guides/{path.name}"
    for path in sorted(DOCS_DIRECTORY.glob("guides/*.md"))
    if path.name not in EXCLUDED_GUIDES
]


def read_prose(path: Path) -> str:
    """Return the Markdown in `path` without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.S | re.M)


def list_anchors(path: Path) -> list[str]:
    """Return the anchors that GitHub generates for the headings in `path`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(path), re.M)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_link_valid(page_path: Path, link: str) -> bool:
    relative_path, _, anchor = link.partition("#")
    target_path = page_path.parent / relative_path if relative_path else page_path
    return target_path.exists() and (not anchor or anchor in list_anchors(target_path))


@pytest.mark.parametrize("page_path", MARKDOWN_PATHS, ids=lambda path: str(path.relative_to(ROOT)))
def test_relative_links_resolve(page_path):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", read_prose(page_path))
    assert [link for link in links if not is_link_valid(page_path, link)] == []


@local_only
@pytest.mark.parametrize("page", RUNNABLE_PAGES)
def test_commands_print_the_documented_output(page, cli, tmp_path, monkeypatch):
    output_lines = []

    def run_and_record(*arguments):
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome
        output_lines.extend(line.rstrip() for line in f"{outcome.out}\n{outcome.err}".splitlines())
        return outcome

    run_documented_commands(page, run_and_record, tmp_path, monkeypatch)
    output_blocks = re.findall(r"```text\n(.*?)```", (DOCS_DIRECTORY / page).read_text(), re.S)
    expected_lines = [line.rstrip() for line in "".join(output_blocks).splitlines() if line]
    assert expected_lines
    assert [line for line in expected_lines if line not in output_lines] == []
