"""Connect every rank of a group to every other, starting from torch.distributed's store."""
