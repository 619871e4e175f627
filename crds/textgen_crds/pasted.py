"""What web pages, chats and input methods leave in a manifest. YAML's own errors point past it, or it cannot be seen.

Nothing is mended, since kubectl would not mend it either, and nothing is looked for in a manifest that loads.
"""

import re

_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000\ufeff]"
_KEY = r"^ *(?:- )?[A-Za-z]+"
_SIGNS = {
    r"^```": "is a Markdown fence: delete it, and the one at the end",
    r"^ *\t+\S": "is indented with a tab: use spaces",
    rf"^ *{_ODD_SPACE}|{_KEY}:{_ODD_SPACE}": "has a no-break, wide or invisible space: type a plain one",
    rf"{_KEY}：": "has a full-width colon: type a plain one and a space",
    rf"{_KEY}: +[“”‘’]": "has curly quotes, which YAML takes for part of the value: type straight ones",
    rf"{_KEY}: +(\{{\{{-? *[.$]|\$\{{)": "is a template's placeholder: fill it in first, as with helm template",
}


def pasting_hint(content: str) -> str:
    """A sentence to add to an error, or nothing."""
    for number, line in enumerate(content.split("\n"), start=1):
        for sign, meaning in _SIGNS.items():
            if re.match(sign, line):
                return f". Line {number} {meaning}"
    return ""
