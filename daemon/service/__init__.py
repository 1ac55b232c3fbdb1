"""Running the hub and the runner under systemd or launchd."""
