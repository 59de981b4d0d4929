"""A user's own words in the graph: new words, boosted phrases, grammars and keywords."""
