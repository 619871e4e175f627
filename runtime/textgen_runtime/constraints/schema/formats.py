"""Patterns for the formats that can be enforced while decoding.

Each of FORMATS matches only valid values, but not all of them: no leap seconds, no quoted mailboxes, no uncommon
spellings. Each of OUTLINES matches every valid value and more, so what it rules out is surely impossible.
"""

_YEAR = "([1-9][0-9][0-9][0-9]|0[1-9][0-9][0-9]|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|([0-9][0-9]{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_CLOCK})"

_COUNT = "[0-9]{1,9}"
_HOURS = f"T({_COUNT}H({_COUNT}M({_COUNT}S)?)?|{_COUNT}M({_COUNT}S)?|{_COUNT}S)"
_YEARS = f"({_COUNT}Y({_COUNT}M({_COUNT}D)?)?|{_COUNT}M({_COUNT}D)?|{_COUNT}D)"

_HEX = "[0-9a-fA-F]"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_IPV4_IN_IPV6 = f"(::|::ffff:|::FFFF:|64:ff9b::){_IPV4}"
_GROUP = f"{_HEX}{{1,4}}"


def _groups(least: int, most: int) -> str:
    return f"({_GROUP}(:{_GROUP}){{{max(least - 1, 0)},{most - 1}}}){'' if least else '?'}" if most else ""


# Two hyphens may not be a label's third and fourth characters, except before Punycode, which the check verifies.
_LETTER = "[a-zA-Z0-9]"
_LABEL = f"({_LETTER}+(-{_LETTER}+)*|({_LETTER}{_LETTER}{_LETTER}|xn--{_LETTER}){_LETTER}*(-+{_LETTER}+)*)"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_MAILBOX = rf"[a-zA-Z0-9_+'-]+(\.[a-zA-Z0-9_+'-]+)*@{_LABEL}(\.{_LABEL})+"

_PLAIN = "a-zA-Z0-9._~!$&'()*+,;=@"


def _run(also: str) -> str:
    return f"[{_PLAIN}{also}-]*(%{_HEX}{_HEX}[{_PLAIN}{also}-]*)*"


_QUERY = rf"(\?{_run(':/?')})?(#{_run(':/?')})?"
_PATH = f"(/{_run(':/')})?"
_URI = f"[a-z][a-z0-9+.-]{{0,31}}:(//[a-zA-Z0-9._~-]*(:[0-9]{{1,5}})?{_PATH}|[a-zA-Z0-9+]{_run(':/')}){_QUERY}"
_URI_REFERENCE = f"({_URI}|(/?[a-zA-Z0-9._~-]+{_PATH}|/)?{_QUERY})"
_POINTER = "(/[^~]*(~[01][^~]*)*)?"

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P({_YEARS}({_HOURS})?|{_HOURS}|{_COUNT}W)",
    "uuid": "-".join(f"{_HEX}{{{count}}}" for count in (8, 4, 4, 4, 12)),
    "ipv4": _IPV4,
    "ipv6": "|".join(
        [_groups(8, 8), _IPV4_IN_IPV6, *(f"{_groups(left, left)}::{_groups(0, 7 - left)}" for left in range(8))]
    ),
    "hostname": _HOST,
    "idn-hostname": _HOST,
    "email": _MAILBOX,
    "idn-email": _MAILBOX,
    "uri": _URI,
    "iri": _URI,
    "uri-reference": _URI_REFERENCE,
    "iri-reference": _URI_REFERENCE,
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(0|[1-9][0-9]{{0,8}})(#|{_POINTER})",
}

_ANY_DATE = r"\d{4}-[01]\d-[0-3]\d"
_ANY_TIME = r"[0-2]\d:[0-5]\d:[0-6]\d(\.\d+)?([Zz]|[+-][0-2]\d:[0-5]\d)"

OUTLINES = {
    "date": _ANY_DATE,
    "time": _ANY_TIME,
    "date-time": f"{_ANY_DATE}[Tt]{_ANY_TIME}",
    "duration": r"(?i)P[\dYMWDTHS]+",
    "uuid": FORMATS["uuid"],
    "ipv4": r"\d{1,3}(\.\d{1,3}){3}",
    "ipv6": "[0-9a-fA-F]*:[0-9a-fA-F:.]+",
    "hostname": "[a-zA-Z0-9.-]+",
    **dict.fromkeys(("email", "idn-email"), "(?s).+@.+"),
    **dict.fromkeys(("uri", "iri"), "(?s)[a-zA-Z][a-zA-Z0-9+.-]*:.*"),
    "json-pointer": "(?s)(/.*)?",
    "relative-json-pointer": r"(?s)\d.*",
}
