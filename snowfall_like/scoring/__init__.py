"""Word error rate, significance and the report."""
