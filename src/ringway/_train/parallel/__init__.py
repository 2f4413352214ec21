"""`ringway.parallelize`. docs/architecture.md has the map."""
