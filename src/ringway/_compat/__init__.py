"""Run programs that were written for other libraries. No torch."""
