"""Train on the digits with Lightning's Trainer, then test the best checkpoint."""

import json

import digits
import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.nn.functional import cross_entropy
from torchmetrics.classification import MulticlassAccuracy


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = digits.network()
        self.accuracy = MulticlassAccuracy(10)
        self.losses = []

    def prepare_data(self):
        digits.loaders()

    def training_step(self, batch, _):
        images, labels = batch
        loss = cross_entropy(self.network(images), labels)
        self.losses.append(self.all_gather(loss).mean().item())
        return loss

    def validation_step(self, batch, _):
        images, labels = batch
        scores = self.network(images)
        self.accuracy(scores, labels)
        self.log("loss", cross_entropy(scores, labels), sync_dist=True)
        self.log("accuracy", self.accuracy)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


lightning.seed_everything(0)
model = Classifier()
training, validation = digits.loaders()
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=2,
    callbacks=[EarlyStopping("loss"), ModelCheckpoint(monitor="loss")],
    enable_progress_bar=False,
)
trainer.fit(model, training, validation)
(tested,) = trainer.test(dataloaders=validation, ckpt_path="best", verbose=False)

if trainer.is_global_zero:
    losses, trained = [*model.losses, tested["loss"]], digits.size(model)
    print(json.dumps({"losses": losses, "steps": trainer.global_step, "trained": trained}))
