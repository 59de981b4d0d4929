"""Scripts that measure and check the toolkit from a clone."""
