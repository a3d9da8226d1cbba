"""Metrics, resampling and models of error: NumPy in, numbers out."""
