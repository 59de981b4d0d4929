"""`intersect` and its engines: scores and graphs in, `Paths` out."""
