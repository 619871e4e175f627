"""The commands and snippets of the manual, so that tests can run them as they are printed."""

import re

from tests.support.manifests import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/*.md"))]
SERVICES = [
    path for path in sorted(CHECKOUT.glob("examples/**/*.yaml")) if "\nkind: TextGenService" in path.read_text()
]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(page, beginning):
    lines = [line for block in snippets(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    found = [" ".join(line.partition(" #")[0].split()) for line in lines if line.startswith(beginning)]
    assert found, f"{page} has no command that begins with {beginning!r}"
    return found
