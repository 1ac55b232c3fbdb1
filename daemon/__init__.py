"""The hub, the runner, and the commands that manage them."""
