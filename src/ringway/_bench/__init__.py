"""Time to quality on fixed tasks, and micro-benchmarks."""
