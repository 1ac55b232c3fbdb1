"""Named queries, kept in a `.sql` file beside the module that runs them."""

import re
from pathlib import Path

_HEADING = re.compile(r"^-- name: *(\w+) *$", re.MULTILINE)
_PLACEHOLDER = re.compile(r"%%|%\((\w+)\)s")


class Query:
    """One statement, with its `%(name)s` placeholders numbered as PostgreSQL wants them."""

    def __init__(self, name: str, sql: str) -> None:
        numbers: dict[str, int] = {}

        def number(found: re.Match[str]) -> str:
            return f"${numbers.setdefault(found[1], len(numbers) + 1)}" if found[1] else "%"

        self.name = name
        self.sql = _PLACEHOLDER.sub(number, sql).strip().encode()
        self.parameters = tuple(numbers)


class Queries:
    def __init__(self, path: Path) -> None:
        self._path = path
        _, *parts = _HEADING.split(path.read_text(encoding="utf-8"))
        for name, sql in zip(parts[::2], parts[1::2], strict=True):
            if name in vars(self):
                raise ValueError(f"{path.name} has two queries named {name}.")
            setattr(self, name, Query(f"{path.stem}.{name}", sql))

    def __getattr__(self, name: str) -> Query:
        raise AttributeError(f"{self._path.name} has no query named {name}.")


def load_queries(module_file: str) -> Queries:
    """Reads the queries of `x.py` from `x.sql`, where a `-- name: foo` line introduces each."""
    return Queries(Path(module_file).with_suffix(".sql"))
