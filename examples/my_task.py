"""A workload of your own: points on two interlocked spirals, told apart by a small MLP.

ringway bench examples/my_task.py --workers 1,2 --repeats 3
"""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import ringway


class Spirals(ringway.Task):
    metric, target, light_target = "accuracy", 0.99, 0.9
    epochs, batch = 30, 64

    def data(self, folder):
        arm, angle = torch.randint(2, (10_000,)), 10 * torch.rand(10_000).sqrt()
        points = torch.stack([angle.cos(), angle.sin()], 1) * (angle * (2 * arm - 1))[:, None]
        points += 0.2 * torch.randn_like(points)
        return TensorDataset(points[1000:], arm[1000:]), TensorDataset(points[:1000], arm[:1000])

    def model(self):
        layers = nn.Linear(2, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 2)
        return nn.Sequential(*layers)

    def optimizer(self, model, scale):
        return torch.optim.Adam(model.parameters(), lr=3e-3 * scale**0.5)

    def loss(self, model, batch):
        points, arms = batch
        return nn.functional.cross_entropy(model(points), arms)

    def score(self, model, batch):
        points, arms = batch
        return model(points).argmax(1) == arms
