"""Words and tokens: lexicons, spelling, token tables, and `Lang` with its graphs."""
