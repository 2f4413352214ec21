"""Train on the digits with Accelerate, accumulating gradients and saving the state."""

import json

import digits
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.nn.functional import cross_entropy

accelerator = Accelerator(gradient_accumulation_steps=2)
set_seed(0)
model = digits.network()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
model, optimizer, training, validation = accelerator.prepare(model, optimizer, *digits.loaders())

losses = []
for images, labels in training:
    with accelerator.accumulate(model):
        loss = cross_entropy(model(images), labels)
        accelerator.backward(loss)
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 5.0)
            losses.append(accelerator.reduce(loss.detach(), "mean").item())
        optimizer.step()
        optimizer.zero_grad()
steps = len(losses)

accelerator.save_state("state")
accelerator.wait_for_everyone()
accelerator.load_state("state")

model.eval()
with torch.inference_mode():
    each = (cross_entropy(model(images), labels, reduction="none") for images, labels in validation)
    losses.append(torch.cat([accelerator.gather_for_metrics(part) for part in each]).mean().item())

accelerator.print(json.dumps({"losses": losses, "steps": steps, "trained": digits.size(model)}))
accelerator.end_training()
