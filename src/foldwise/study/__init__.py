"""The factorial comparison of protocols, and its statistics."""
