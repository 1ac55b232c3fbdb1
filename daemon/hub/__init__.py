"""The hub: resolves authority, signs calls, holds approvals and settles receipts."""
