"""The store of fits, the run folder, and the workers that compute fits."""
