"""Builds d3's graphs with coremltools' MIL builder, from shapes and planned offsets alone."""
