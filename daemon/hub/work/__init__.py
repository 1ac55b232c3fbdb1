"""The Work API: sessions with frozen tools, and the work that workers claim. `004_work.sql` holds its states."""

from . import user_actions
from .sessions import post_to_conversation

__all__ = ["post_to_conversation", "user_actions"]
