"""Hand a job to Slurm or Kubernetes, through their own commands."""
