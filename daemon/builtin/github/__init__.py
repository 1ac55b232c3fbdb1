"""The built-in plugin for GitHub: issues, pull requests, files and webhooks."""
