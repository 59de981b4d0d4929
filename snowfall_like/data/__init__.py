"""From corpora to lhotse cuts, features and batches."""
