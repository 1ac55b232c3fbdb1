"""The built-in plugin for the files under one folder."""
