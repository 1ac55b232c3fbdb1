"""The names that people choose."""

import re
from typing import Annotated

import msgspec

from ..errors import Code, Refusal

_PATTERN = r"\A[^\W_][\w.@+-]{0,63}\Z"

Name = Annotated[str, msgspec.Meta(pattern=_PATTERN)]
"""Of an owner, device, token or approver."""


def check_name(text: str) -> str:
    if not re.match(_PATTERN, text):
        raise Refusal(
            Code.INVALID_REQUEST,
            f"{text[:80]!r} cannot be a name.",
            "Use up to 64 letters, digits and `_ . @ + -`, starting with a letter or digit.",
        )
    return text
