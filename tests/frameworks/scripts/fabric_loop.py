"""Train on the digits with Lightning Fabric."""

import json

import digits
import torch
from lightning.fabric import Fabric
from torch.nn.functional import cross_entropy

fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
fabric.seed_everything(0)
with fabric.rank_zero_first():
    training, _ = digits.loaders()
model = digits.network()
model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9))

losses, seen = [], 0
for images, labels in fabric.setup_dataloaders(training):
    optimizer.zero_grad()
    loss = cross_entropy(model(images), labels)
    fabric.backward(loss)
    optimizer.step()
    losses.append(fabric.all_reduce(loss.detach()).item())
    seen += len(labels)
fabric.save("last.ckpt", {"model": model, "optimizer": optimizer})

fabric.print("samples a rank:", fabric.all_reduce(torch.tensor(seen)).item())
fabric.print(json.dumps({"losses": losses, "steps": len(losses), "trained": digits.size(model)}))
