"""Read a folder of records, compare them, and show or export the outcome. No torch."""
