"""Guesses which parts of a client's config are secret, from their names and their values."""

import re
from collections.abc import Sequence

_SECRET_NAME = re.compile(
    r"(?i)(key|token|secret|pass|password|passwd|passphrase|pwd|auth|authorization|credential|cookie|dsn|(\b|_)pat)s?"
    r"(\b|_)"
)
_PLACE_NAME = re.compile(r"(?i)(path|file|dir|url|uri|endpoint|application_credentials|\Apwd)\Z")
_SECRET_VALUE = re.compile(
    r"://[^/@\s:]{0,256}:[^/@\s]{1,512}@|(?i:(key|token|secret|password|pwd|sig)=\S|\bbearer\s+\S)"
    r"|\b(gh[pousr]_|github_pat_|glpat-|sk-|sk_live_|xox[a-z]-|AKIA|AIza|eyJ)[\w-]{12}|PRIVATE KEY-----"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+_=]{24,}")


def looks_secret(name: str, value: str) -> bool:
    if _SECRET_VALUE.search(value) or _RANDOM.fullmatch(value):
        return True
    is_place = _PLACE_NAME.search(name) and value.startswith(("/", "~", "./", "http://", "https://", "${workspace"))
    return bool(value and _SECRET_NAME.search(name) and not is_place)


def names_secret(variable: str) -> bool:
    name = variable.partition(":-")[0].removeprefix("env:")
    return bool(_SECRET_NAME.search(name)) and not _PLACE_NAME.search(name)


def holds_secret(words: Sequence[str]) -> bool:
    """Of a command line, or a URL."""
    flags = (word.partition("=")[0] for word in words if word.startswith("--"))
    return any(map(_SECRET_NAME.search, flags)) or any(map(_SECRET_VALUE.search, words))
