"""Replacing one passage of a text, whatever its line endings."""

from gatepost.plugin import NotStarted


def replace_once(text: str, old: str, new: str) -> str:
    """CRLF and LF match each other. New lines end as the line that they start on does, and no other byte changes."""
    plain, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
    if not old:
        raise NotStarted("`old` is empty. To replace a whole file, use the write tool.")
    found = plain.find(old)
    if found < 0:
        raise NotStarted("`old` is not in the file. Read the file, and copy the passage exactly.")
    if plain.find(old, found + 1) >= 0:
        raise NotStarted("`old` is in the file more than once. Include more of the text around it.")
    start, end = (_position(text, offset) for offset in (found, found + len(old)))
    line_end = text.find("\n", start)
    if line_end < 0:
        line_end = text.rfind("\n")
    ending = "\r\n" if line_end > 0 and text[line_end - 1] == "\r" else "\n"
    return text[:start] + new.replace("\n", ending) + text[end:]


def _position(text: str, offset: int) -> int:
    """The place in `text` that is `offset` characters in, with CRLF counted as one."""
    position = 0
    while offset:  # Each CRLF that a stride passes leaves one more character to go, so strides halve.
        position, offset = position + offset, text.count("\r\n", position, position + offset + 1)
    return position
