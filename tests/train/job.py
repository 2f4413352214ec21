"""A training job that leans on everything a checkpoint must restore."""

import random

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import ringway

EPOCHS = 3
BATCHES = 4  # In an epoch.


def noise():
    """Drawn from each of the global generators."""
    return random.gauss() + np.random.standard_normal() + torch.randn(()).item()


def seed(number):
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


class Samples(Dataset):
    def __init__(self, count, augment=True):
        self.count, self.augment = count, augment

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return index, torch.arange(8.0).add(index).sin() + (0.1 * noise() if self.augment else 0)


class Net(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        # Not in the order of use, so that DDP's buckets cannot be guessed from the model.
        self.head = nn.Linear(64, 1, dtype=torch.float64)
        self.embedding = nn.Embedding(100, 8, sparse=sparse)
        self.body = nn.Sequential(nn.Linear(8, 150), nn.BatchNorm1d(150), nn.Dropout())
        self.neck = nn.Sequential(nn.Linear(150, 90), nn.Tanh(), nn.Linear(90, 64))

    def forward(self, indices, features):
        return self.head(self.neck(self.body(features + self.embedding(indices))).double())


def train(rank, directory=None, *, stop=None, every=1, loader=(), ddp=(), sparse=False, keep=3):
    """Returns the step it began at, and all that it ended with.

    It gives up after step `stop`. With no directory it is a stock loop, and so the oracle.
    """
    seed(rank)
    size = dist.get_world_size() if dist.is_initialized() else 1
    options = dict(loader)
    samples = Samples(size * (4 * BATCHES - 1), augment=not options.get("persistent_workers"))
    sampler = DistributedSampler(samples, size, rank)
    if options.get("num_workers"):
        options["multiprocessing_context"] = "fork"
    if options.get("generator"):
        options["generator"] = torch.Generator().manual_seed(7)
    batches = DataLoader(samples, 4, sampler=None if "shuffle" in options else sampler, **options)
    model = net = Net(sparse)
    if dist.is_initialized():
        model = DistributedDataParallel(net, **dict(ddp))
    optimizer = torch.optim.SGD(net.parameters(), 0.01, 0.9) if sparse else None
    optimizer = optimizer or torch.optim.AdamW(net.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 2], 0.5)
    history = {"losses": []}

    step = first_epoch = 0
    if directory:
        checkpointer = ringway.Checkpointer(
            directory, keep=keep, model=model, optimizer=optimizer, lr=scheduler, history=history
        )
        step, first_epoch = checkpointer.resume(), checkpointer.epoch
    began = step
    for epoch in range(first_epoch, EPOCHS):
        noise()  # As a validation pass would draw.
        if not directory:
            sampler.set_epoch(epoch)
        for indices, features in checkpointer.batches(batches, epoch) if directory else batches:
            optimizer.zero_grad()
            loss = (model(indices, features) - noise()).square().mean()
            loss.backward()
            optimizer.step()
            history["losses"].append(loss.item())
            step += 1
            if directory and every != "epoch" and step % every == 0:
                checkpointer.save(step)
            if step == stop:
                return began, None
        scheduler.step()
        if directory and every == "epoch":
            checkpointer.save(step)
    return began, (net.state_dict(), optimizer.state_dict()["state"], history, noise())


def generations(directory):
    return sorted(directory.glob("step-*"))


def steps(directory):
    return [int(path.name.split("-")[1]) for path in generations(directory)]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
