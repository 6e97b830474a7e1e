import re

import pytest
from support import ROOT

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```yaml" in p.read_text()], ids=lambda page: page.name
)
def test_every_matrix_that_is_shown_plans(project, page):
    for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
        project.write("matrix.yaml", example)
        assert project.plan().cells


def test_the_readme_lists_every_page():
    listed = set(
        re.findall(r"^\| \[.*\]\(docs/(.*)\) \|", (ROOT / "README.md").read_text(), re.MULTILINE)
    )
    assert listed >= {page.name for page in ROOT.glob("docs/*.md")}
