"""The plugins that ship with Gatepost."""
