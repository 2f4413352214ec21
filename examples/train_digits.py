"""Train a classifier of handwritten digits with stock DDP on the ringway backend.

    ringway run -n 2 examples/train_digits.py

It needs no download, and ends above 95% accuracy on the held-out digits after a few seconds.
Nothing here is particular to Ringway but the backend's name.
"""

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("ringway")

pixels, digits = load_digits(return_X_y=True)
images = torch.tensor(pixels, dtype=torch.float32) / 16  # [1797, 64]
labels = torch.tensor(digits)  # [1797]
held_out = torch.arange(len(labels)) % 5 == 0

samples = TensorDataset(images[~held_out], labels[~held_out])
sampler = DistributedSampler(samples)
loader = DataLoader(samples, batch_size=32, sampler=sampler)

torch.manual_seed(0)
model = DistributedDataParallel(nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

for epoch in range(20):
    sampler.set_epoch(epoch)
    for batch, answers in loader:  # [32, 64], [32]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), answers).backward()
        optimizer.step()

if dist.get_rank() == 0:
    guesses = model.module(images[held_out]).argmax(dim=1)
    print(f"accuracy {(guesses == labels[held_out]).float().mean():.1%}")
dist.destroy_process_group()
