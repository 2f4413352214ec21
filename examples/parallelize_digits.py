"""Train a classifier of handwritten digits on any number of ranks, or in one plain process.

    ringway run -n 2 examples/parallelize_digits.py

It needs no download, and ends above 95% accuracy on the held-out digits after a few seconds.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ringway

pixels, digits = load_digits(return_X_y=True)
images = torch.tensor(pixels, dtype=torch.float32) / 16  # [1797, 64]
labels = torch.tensor(digits)  # [1797]
held = torch.arange(len(labels)) % 5 == 0
training = TensorDataset(images[~held], labels[~held])
held_out = TensorDataset(images[held], labels[held])

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

model, optimizer = ringway.parallelize(model, optimizer)  # Try overlap="full", compression="int8"
loader = DataLoader(training, batch_sampler=ringway.Sharder(training, batch_size=32))

for _ in range(20):  # Each epoch has a new order.
    for batch, answers in loader:  # [32, 64], [32]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), answers).backward()
        optimizer.step()

accuracy = ringway.evaluate(model, held_out, lambda pair: model(pair[0]).argmax(1) == pair[1])
print(f"accuracy {accuracy:.1%}")  # The same on every rank.
