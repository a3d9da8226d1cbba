"""Splits, proposals, racing and nesting. Knows no images and no torch."""
