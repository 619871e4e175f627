"""The ControllerRevision that keeps one revision."""

from textgen_crds.service import Metadata
from textgen_operator.children.common import child
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_operator.observe.revisions import Revision


def controller_revision(owner: Metadata, revision: Revision, live: Manifest | None = None) -> Manifest:
    record = {names.RECORD: revision.record.dump()}
    header = child(owner, Kind.CONTROLLER_REVISION, name=revision.name, component=names.REVISION, annotations=record)
    # The data cannot change, and another release may have spelled it differently.
    return header | {"revision": revision.number, "data": live["data"] if live else revision.content.data()}
