"""Hubs that share PostgreSQL, Redis and a key folder, and what is done to them as a whole."""
