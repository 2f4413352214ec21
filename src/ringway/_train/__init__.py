"""What a training script uses beside the backend."""
