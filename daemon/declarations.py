"""What a release declares of its settings, and the check of the values that an owner gives them."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from gatepost.protocol.codec import Message
from gatepost.protocol.errors import Code, Refusal

SettingType = Literal["string", "number", "boolean", "directory", "file"]

_BOOLEANS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}


class Setting(Message, frozen=True, omit_defaults=True):
    title: str
    description: str = ""
    type: SettingType = "string"
    required: bool = False
    sensitive: bool = False
    """A secret: asked for at a hidden prompt, and kept in the vault."""
    multiple: bool = False
    default: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None

    @property
    def is_path(self) -> bool:
        return self.type in ("directory", "file")

    def accept(self, key: str, values: Sequence[str], cwd: Path | None) -> tuple[str, ...]:
        """The values in the form in which a provider gets them, or `setting_invalid`."""
        if not values and self.required:
            raise Refusal(
                Code.SETTING_INVALID, f"The setting {key} ({self.title}) is required.", f"Give --set {key}=VALUE."
            )
        try:
            if len(values) > 1 and not self.multiple:
                raise ValueError("takes one value")
            return tuple(self._normal(value, cwd) for value in values)
        except ValueError as error:
            raise Refusal(Code.SETTING_INVALID, f"The setting {key} {error}.") from None

    def _normal(self, value: str, cwd: Path | None) -> str:
        if "\0" in value:
            raise ValueError("holds a NUL")
        if self.choices and value not in self.choices:
            raise ValueError(f"must be one of {', '.join(self.choices)}, not {value!r}")
        if self.type == "boolean":
            if value.lower() not in _BOOLEANS:
                raise ValueError(f"must be true or false, not {value!r}")
            return _BOOLEANS[value.lower()]
        if self.type == "number":
            self._check_number(value)
            return value.strip()
        if self.is_path:
            path = os.path.join(cwd or "", os.path.expanduser(value))
            if not os.path.isabs(path):
                raise ValueError(f"must be an absolute path, not {value!r}")
            return os.path.normpath(path)
        return value

    def _check_number(self, value: str) -> None:
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(f"must be a number, not {value!r}")
        if self.minimum is not None and number < self.minimum:
            raise ValueError(f"must be at least {self.minimum:g}")
        if self.maximum is not None and number > self.maximum:
            raise ValueError(f"must be at most {self.maximum:g}")
