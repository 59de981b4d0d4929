"""Model folders, and building lang folders."""
