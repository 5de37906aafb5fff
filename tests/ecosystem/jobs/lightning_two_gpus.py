import lightning
import torch


class Network(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1024, 1024)

    def training_step(self, batch):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


batches = torch.utils.data.DataLoader(torch.randn(64, 1024), batch_size=8)
trainer = lightning.Trainer(accelerator="gpu", devices=2, max_epochs=2)
trainer.fit(Network(), batches)
again = Network.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
assert trainer.world_size == 2 and again.layer.weight.shape == (1024, 1024)
