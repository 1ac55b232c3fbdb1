"""The runner: holds the lease and link, verifies and journals calls, and supervises providers."""
