"""Train a built-in task in this process, and make small files in the data sets' formats."""

import struct
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from ringway._bench.data import File
from ringway._bench.loading import built_in


class Solo:
    """One worker, at the learning rate of `scale` of them. `task` is a task or its name."""

    def __init__(self, task, folder, scale=1):
        self.task = task = built_in(task, light=False) if isinstance(task, str) else task
        self.training, self.held_out = task.data(task.prepare(folder))
        torch.manual_seed(0)
        self.model = task.model()
        self.optimizer = task.optimizer(self.model, scale)
        self.losses, self.qualities = [], []

    def train(self, epochs):
        task, groups = self.task, self.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        for epoch in range(epochs):
            batches = task.batches(self.training, epoch)
            for batch in batches:
                for group, rate in zip(groups, rates, strict=True):
                    group["lr"] = rate * task.rate(len(self.losses), len(batches), self.qualities)
                self.optimizer.zero_grad()
                loss = task.loss(self.model, batch)
                loss.backward()
                if task.clip:
                    torch.nn.utils.clip_grad_norm_(self.model.parameters(), task.clip)
                self.optimizer.step()
                self.losses.append(loss.item())
            self.qualities += [self.evaluate()] * min(task.evaluations, len(batches))
        return self

    @torch.no_grad()
    def evaluate(self):
        quality = self.task.evaluate(self.model.eval(), self.held_out)
        self.model.train()
        return quality


def shrink(task, folder, contents):
    """Write a content for each file of the task's data set, and have the task accept them."""
    files = tuple(File(file.name) for file in task.data_set.files)
    for file, content in zip(files, contents, strict=True):
        (folder / file.name).write_bytes(content)
    task.data_set = replace(task.data_set, files=files, url=None)


def shades(count, channels, side):
    """Noisy images and their labels. A label is the brightness, which survives augmentation."""
    labels = np.arange(count, dtype=np.uint8) % 2 * 9
    noise = np.random.default_rng(count).integers(99, size=(count, channels, side, side))
    return (noise + 16 * labels[:, None, None, None]).astype(np.uint8), labels


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def cifar_bytes(images, labels):
    return b"".join(
        bytes([label]) + image.tobytes() for image, label in zip(images, labels, strict=True)
    )


def libsvm_text(features, labels):
    rows = sparse.csr_array(features)
    pairs = [f"{i + 1}:{v:.7g}" for i, v in zip(rows.indices, rows.data, strict=True)]
    return "".join(
        f"{int(label)} {' '.join(pairs[start:end])}\n"
        for label, start, end in zip(labels, rows.indptr, rows.indptr[1:], strict=False)
    )
