"""The manual's links lead somewhere, and the messages that it quotes are still the product's."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("examples/**/*.md"), *MANUAL]
QUOTED = re.findall(r"^\| `(.+?)` \|", (ROOT / "docs/guide/my-deploy-failed.md").read_text(), re.MULTILINE)


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page: Path) -> set[str]:
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@cache
def texts_of_the_product() -> list[str]:
    files = sorted(ROOT.glob("deployer/**/*.py"))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    unshown = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}  # Docstrings.
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and id(node) not in unshown]
    scripts = [file.read_text() for file in ROOT.glob("deployer/**/*.php")]
    return [value for value in constants if isinstance(value, str)] + scripts


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert MANUAL
    assert [page.name for page in MANUAL if f"]({page.relative_to(ROOT)}) |" not in readme] == []


def test_every_page_that_the_code_names_exists():
    files = [file for folder in ("deployer", "lab") for file in (ROOT / folder).rglob("*.py")]
    named = {path for file in files for path in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_quoted_message_is_in_the_source():
    """In a quotation, … stands for what varies."""
    assert len(QUOTED) > 20
    pieces = [piece.strip() for message in QUOTED for piece in message.split("…")]
    texts = list(texts_of_the_product())
    assert [piece for piece in pieces if not any(piece in text for text in texts)] == []
