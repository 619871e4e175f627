"""Placing groups with a scheduler that places one pod at a time.

Two groups that each get half of what they need would wait for each other for ever. So a service's groups take turns,
and one that stays half-placed gives its devices back and rests. The waits differ from group to group, so that one of
two rivals gives way first and the other is completed.
"""

from collections.abc import Mapping
from datetime import timedelta

from textgen_operator.children.group import is_gang_scheduled
from textgen_operator.kube.objects import short_hash
from textgen_operator.observe.groups import Group, GroupRecord
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.shape import variant_of
from textgen_operator.plan.capacity import STUCK_SECONDS, is_freeing

_HOLD_SECONDS = 15  # The scheduler tries a waiting pod again within 10.
_HOLD_WEIGHTS_SECONDS = 300  # for a group that was whole: its other ranks have weights that they would lose
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 10, 150


def holding(observed: Observed, group: Group, record: GroupRecord, *, makes_room: bool) -> GroupRecord:
    """Returns the record of a group that keeps its devices, or gives them back. Each wait is up to twice its base."""
    record = record.with_(lack=group.lack)
    if not record.started:
        return record
    if not group.pod.unplaced:
        return record.with_(was_placed=True, until=None, tries=0)
    # Pods that are admitted hold a quota, even with no node.
    holds = bool(group.placed or (group.pod.rejection and group.ranks))
    stopping = any(is_freeing(observed, pod) for pod in observed.every_pod if pod.variant and pod.node)
    will_be_placed = makes_room or stopping or group.pod.node_is_coming or is_gang_scheduled(record.template)
    if not (holds and group.lack) or will_be_placed:
        return record.with_(until=None)

    luck = 1 + int(short_hash([observed.resource.metadata.uid, group.name, record.tries])[:2], 16) / 256
    if record.until is None:
        hold = _HOLD_WEIGHTS_SECONDS if record.was_placed else _HOLD_SECONDS
        return record.with_(until=observed.now + timedelta(seconds=hold * luck))
    if observed.now < record.until:
        return record
    rest = min(_FIRST_REST_SECONDS * 2 ** min(record.tries, 8), _LONGEST_REST_SECONDS)
    until = observed.now + timedelta(seconds=rest * luck)
    return GroupRecord(template=record.template, lack=group.lack, until=until, tries=record.tries + 1)


def taking_turns(observed: Observed, records: Mapping[str, GroupRecord], *, makes_room: bool) -> dict[str, GroupRecord]:
    """Starts each group whose turn it is. `records` are by name, oldest first.

    Variants do not wait for each other, since a new one may fit where the old one does not.
    """
    live = {group.name: group for group in observed.groups}
    unplaced = {name: each for name, each in records.items() if name not in live or live[name].pod.unplaced}
    # A group that has just lost a pod goes before one that has never had any.
    in_line = sorted(unplaced, key=lambda name: not records[name].started)
    first = {variant_of(records[name].template): name for name in reversed(in_line)}
    started = {}
    for name, record in unplaced.items():
        has_turn = name in first.values() or is_gang_scheduled(record.template)
        has_rested = record.until is None or observed.now >= record.until or makes_room
        if not record.started and has_turn and has_rested and not (name in live and live[name].ranks):
            started[name] = record.with_(started=True, until=None)
    return {**records, **started}


def seconds_to_wait(observed: Observed) -> float | None:
    """Returns the time until a group's next deadline, of which no watch will tell."""
    left = [-observed.seconds_since(group.record.until) for group in observed.groups if group.record.until]
    ranks = (pod for group in observed.groups for pod in group.ranks.values())
    left += [STUCK_SECONDS - observed.seconds_since(pod.stops_by) for pod in ranks if pod.stops_by]
    return min((seconds for seconds in left if seconds > 0), default=None)
