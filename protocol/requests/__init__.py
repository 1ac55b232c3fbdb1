"""What can be asked of a daemon, and what it answers."""
