"""What a batch of notices says. It names tools, tokens and devices, and never holds an argument or a result."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from gatepost.daemon.admin.inert import inert
from gatepost.protocol.catalogue import exposed_name
from gatepost.protocol.requests.notices import ShowNotice

_LISTED = 5
_KINDS = {  # Most urgent first.
    "approval": ("A write is waiting for approval", "{} writes are waiting for approval", "is waiting for approval"),
    "uncertain": ("A write is uncertain", "{} writes are uncertain", "may or may not have run"),
    "withheld": ("A tool is withheld", "{} tools are withheld", "is withheld until you review it"),
    "expiry": ("A token expires soon", "{} tokens expire soon", "expires soon"),
}
_PAGES = {"withheld": "/plugins", "expiry": "/tokens"}


class Notice(msgspec.Struct, frozen=True):
    id: int
    kind: str
    name: str
    device: str
    """Its name."""


def compose(notices: Sequence[Notice], hub_url: str) -> ShowNotice:
    """Its last line links to the console's page for the most urgent cause."""
    ordered = sorted(notices, key=lambda notice: list(_KINDS).index(notice.kind))
    kinds = Counter(notice.kind for notice in ordered)
    title = ". ".join(_KINDS[kind][count > 1].format(count) for kind, count in kinds.items())
    alike = [line + f" ({count} times)" * (count > 1) for line, count in Counter(map(_line, ordered)).items()]
    more = [f"and {len(alike) - _LISTED} more"] if len(alike) > _LISTED else []
    return ShowNotice(title, (*alike[:_LISTED], *more, hub_url + _PAGES.get(ordered[0].kind, "/")))


def _line(notice: Notice) -> str:
    # A provider names its tools. The name that agents see can hold no link of the provider's choosing.
    name = f"The token {notice.name}" if notice.kind == "expiry" else exposed_name(notice.name)
    return inert(f"{name} on {notice.device} {_KINDS[notice.kind][2]}")
