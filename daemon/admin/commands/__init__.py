"""`gatepost NAME` runs the object `NAME` of the module `NAME`. A module with `_` in its name is no command."""
