"""Train a classifier of handwritten digits that can be killed at any moment.

    ringway run -n 3 examples/resume_digits.py checkpoints

Stop it with Ctrl-C or `kill -9`, and give the same command again. It goes on from its last
checkpoint, and prints the same accuracy, above 95%, and the same checksum however often it stopped.
"""

import sys
import zlib

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import ringway

dist.init_process_group("ringway")

pixels, digits = load_digits(return_X_y=True)
images = torch.tensor(pixels, dtype=torch.float32) / 16  # [1797, 64]
labels = torch.tensor(digits)  # [1797]
held_out = torch.arange(len(labels)) % 5 == 0

samples = TensorDataset(images[~held_out], labels[~held_out])
loader = DataLoader(samples, batch_size=32, sampler=DistributedSampler(samples))

torch.manual_seed(dist.get_rank())
net = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(256, 10))
model = DistributedDataParallel(net)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

checkpointer = ringway.Checkpointer(sys.argv[1], model=model, optimizer=optimizer)
step = checkpointer.resume()
if dist.get_rank() == 0:
    print(f"starting at step {step}")

for epoch in range(checkpointer.epoch, 40):
    for batch, answers in checkpointer.batches(loader, epoch):  # [32, 64], [32]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), answers).backward()
        optimizer.step()
        step += 1
        if step % 50 == 0:
            checkpointer.save(step)

if dist.get_rank() == 0:
    guesses = net.eval()(images[held_out]).argmax(dim=1)
    checksum = zlib.crc32(nn.utils.parameters_to_vector(net.parameters()).detach().numpy())
    print(f"accuracy {(guesses == labels[held_out]).float().mean():.1%}, checksum {checksum:08x}")
dist.destroy_process_group()
