"""Mailboxes and supervisors."""
