"""PostgreSQL under trio: named queries, a pool, migrations and an embedded server."""

from .connection import DatabaseLost
from .pool import Database, Executor, join_crowd, open_database
from .queries import Queries, Query, load_queries
from .schema import migrate

__all__ = [
    "Database",
    "DatabaseLost",
    "Executor",
    "Queries",
    "Query",
    "join_crowd",
    "load_queries",
    "migrate",
    "open_database",
]
