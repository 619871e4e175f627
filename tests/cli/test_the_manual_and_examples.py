import re

import pytest

from tests.support.manifests import CHECKOUT
from tests.support.manual import PAGES, SERVICES
from textgen_crds.manifest import load
from textgen_operator.render import render
from textgen_runtime.constraints.parse import parse
from textgen_runtime.server.generation.presets import Presets


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [page.name for page in CHECKOUT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("path", SERVICES, ids=lambda path: path.name)
def test_an_example_can_be_served(path):
    service = load(path)
    if path.name != "quickstart.yaml":  # for one machine: it names no image
        assert "Deployment" in {each["kind"] for each in render(service)}
    for preset in Presets(service.spec.generation).named.values():
        assert parse(preset.constraint).lower().text
