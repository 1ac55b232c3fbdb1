"""Keys, the trust file, tickets, call capabilities and agent tokens. No I/O and no clock: callers pass the time."""
