"""The data and the model of the small scripts."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def loaders():
    """For training and for validation. Two ranks cannot share the second one evenly."""
    images, labels = load_digits(return_X_y=True)
    images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
    return (
        DataLoader(TensorDataset(images[:1536], labels[:1536]), batch_size=32, shuffle=True),
        DataLoader(TensorDataset(images[1536:], labels[1536:]), batch_size=32),
    )


def network():
    hidden = [nn.Linear(64, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(256, 10))


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())
