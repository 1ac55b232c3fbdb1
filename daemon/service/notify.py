"""Tells systemd how a daemon is doing. Outside a systemd service it does nothing."""

import os
import socket

import structlog


def notify(state: str) -> None:
    """Sends a line such as `READY=1`, `WATCHDOG=1` or `STOPPING=1`. It never blocks or raises."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
    except OSError as error:
        structlog.get_logger().warning("systemd cannot be notified", cause=str(error))


def watchdog_interval() -> float | None:
    """Seconds between two `WATCHDOG=1` notices: half of what systemd allows. None if it is not watching us."""
    microseconds, us = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if not microseconds.isdecimal() or os.environ.get("WATCHDOG_PID", us) != us:
        return None
    return int(microseconds) / 2e6 or None
