"""`python -m gatepost.daemon.admin` is `gatepost`, under a known interpreter."""

from .cli import main

main()
