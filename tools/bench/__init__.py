"""The benchmark behind tools/compare."""
