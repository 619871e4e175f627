"""What a model's URI looks like, and what someone meant who wrote something else."""

import re
from urllib.parse import unquote

_NAME = "[A-Za-z0-9_][-A-Za-z0-9_.]*"
_PATH = "(/[.]?[^./][^/]*)*/?"  # No step is empty or begins with two dots.
_SUBFOLDER = f"(/{_NAME})*"
OCI_TAG = "[A-Za-z0-9_][-A-Za-z0-9_.]*"
OCI_DIGEST = "sha256:[0-9a-f]{64}"
_OCI_NAME = r"([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\])(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)+"

HUB_SCHEMES = ("hf://", "modelscope://")

IN_CLUSTER = {
    "hf://org/name": f"hf://{_NAME}(/{_NAME}{_SUBFOLDER})?",
    "modelscope://org/name": f"modelscope://{_NAME}/{_NAME}{_SUBFOLDER}",
    "s3://bucket/prefix": f"s3://[A-Za-z0-9][-A-Za-z0-9_.]+{_PATH}",
    "oci://registry/repository:tag": f"oci://{_OCI_NAME}(:{OCI_TAG})?(@{OCI_DIGEST})?",
    "pvc://claim/path": f"pvc://[a-z0-9]([-.a-z0-9]*[a-z0-9])?{_PATH}",
}
"""Each form, with a pattern that Python and CEL read alike."""

_REPOSITORY = f"(?P<repo>{_NAME}/{_NAME})"
_PAGE = "(?:/(?:tree|blob|resolve|commit|files|file/view)/(?P<revision>refs/pr/[0-9]+|[^/?#]+)|[@:](?P<tag>[^/]+)$)?"
_SITE = "(?:https?://)?(?:www[.])?"
_HUBS = {
    rf"(?:{_SITE}(?:huggingface|hf)[.]co/|(?:hf|huggingface):/*)(?:models/)?": ("hf", None),
    rf"{_SITE}hf-mirror[.]com/": ("hf", "https://hf-mirror.com"),
    rf"(?:{_SITE}modelscope[.]cn/|(?:modelscope|ms):/*)(?:models/)?": ("modelscope", None),
    rf"{_SITE}modelscope[.]ai/(?:models/)?": ("modelscope", "https://www.modelscope.ai"),
}
_MAIN_BRANCH = {"hf": "main", "modelscope": "master"}
_BUCKET = "(?P<bucket>[a-z0-9][-.a-z0-9]+)"
_BUCKETS = (
    rf"https?://{_BUCKET}[.]s3[-.a-z0-9]*[.]amazonaws[.]com",
    rf"https?://s3[-.a-z0-9]*[.]amazonaws[.]com/{_BUCKET}",
    rf"s3[an]?://{_BUCKET}",
)


def is_model_uri(text: str) -> bool:
    if re.match(f"(hf|modelscope)://{_REPOSITORY}/(tree|blob|resolve|commit)/", text):
        return False  # The address of a page, which would pass for a subfolder.
    return text == text.strip() and any(re.fullmatch(form, text) for form in (*IN_CLUSTER.values(), "file:///.+"))


def hub_location(uri: str) -> tuple[str, str]:
    """Returns the repository of a hub's URI, and the model's folder in it: empty, or ending in a slash."""
    steps = uri.partition("://")[2].rstrip("/").split("/")
    return "/".join(steps[:2]), "".join(f"{step}/" for step in steps[2:])


def advice(text: str) -> str:
    """What to write in place of a text that is no model URI."""
    text = re.sub("^[a-z]+://(?=https?://)", "", text.strip())
    if is_model_uri(text):
        return f"write {text}, with no space around it"
    for site, (scheme, endpoint) in _HUBS.items():
        if page := re.match(f"(?i){site}{_REPOSITORY}{_PAGE}", text):
            if page["repo"].startswith(("datasets/", "spaces/", "collections/", "studios/")):
                return f"this page is no model's: write {scheme}://org/name"
            revision = page["revision"] or page["tag"]
            settings = {"revision": revision != _MAIN_BRANCH[scheme] and revision, "endpoint": endpoint}
            more = "".join(f", and model.{name}: {unquote(value)}" for name, value in settings.items() if value)
            folder = re.match(_SUBFOLDER, text[page.end() :]) if "/tree/" in page[0] else None
            return f"write {scheme}://{page['repo'].removesuffix('.git')}{folder[0] if folder else ''}{more}"
    for site in _BUCKETS:
        page = re.match(f"(?i){site}(?P<prefix>(/[^?#]*)?)($|[?#])", text)
        if page and is_model_uri(uri := f"s3://{page['bucket']}{unquote(page['prefix'])}"):
            return f"write {uri}"
    image = re.sub("^(docker|oras|oci):/*", "", text)
    if re.match("[^/]+[.:][^/]+/", image) and is_model_uri(f"oci://{image}"):
        return f"write oci://{image}"
    if re.fullmatch(_REPOSITORY, text):
        return f"write hf://{text}, or modelscope://{text}"
    if text.startswith("/"):
        return f"write file://{text}, or on a cluster pvc://claim/path"
    if text.startswith((".", "~", "file:")):
        return "write file:// and the folder's whole path, as in file:///models/qwen"
    scheme = text.partition(":")[0].lower()
    if form := next((form for form in IN_CLUSTER if form.startswith(f"{scheme}:")), None):
        return f"write {form}"
    return f"write {', '.join(IN_CLUSTER)} or file:///path"
