"""Fuzz targets for each parser and verifier that we wrote. The rule: a valid value, or a catalogued refusal."""
