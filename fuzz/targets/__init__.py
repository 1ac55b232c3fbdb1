"""Each module has `SEEDS`, which are all valid, and `check(data)`, which returns, refuses, or has found a fault."""

import pkgutil

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]
