"""The admin sockets and the command line."""
