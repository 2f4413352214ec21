"""Notice a job's first failure, name it once, and end the job. docs/architecture.md has a map."""
