"""`cachelaw simulate`: reading traces, replaying them, and showing the result."""
