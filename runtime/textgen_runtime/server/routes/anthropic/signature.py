"""The signature of a thinking block.

Clients send thinking back only if it has one. Where a caller asks not to be shown the thinking, the signature holds it,
so that the model still has its plan in the next step of a tool loop. It is encoded, and neither secret nor signed.
"""

import base64

_MARK = "textgen:"


def signature(omitted: str = "") -> str:
    return _MARK + base64.b64encode(omitted.encode()).decode()


def omitted_in(given: str | None) -> str:
    """The thinking that one of our signatures holds. Another provider's holds none."""
    if not given or not given.startswith(_MARK):
        return ""
    try:
        return base64.b64decode(given.removeprefix(_MARK)).decode()
    except ValueError:
        return ""
