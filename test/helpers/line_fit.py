"""Fits a linear model with the training loop. `torchrun` starts this file as a script."""

import sys
from pathlib import Path

import torch

from reflect_depth_ros.training.loop import Schedule, fit_model

INPUTS = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
SCHEDULE = Schedule(step_count=12, batch_size=4)


def fit_line(output_directory, schedule=SCHEDULE, dropout=0.0, on_step=lambda: 1, validate=None):
    """Return the trained weights. `on_step` is called in each step, and scales the loss."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(3, 1))

    def compute_loss(batch):
        (x,) = batch
        return {"square": on_step() * (model(x)[:, 0] - x[:, 0] + 2 * x[:, 1]).square().mean()}

    optimizers = [torch.optim.AdamW(model.parameters(), lr=0.1)]
    dataset = torch.utils.data.TensorDataset(INPUTS)
    fit_model(model, optimizers, compute_loss, dataset, schedule, output_directory, validate)
    return model[1].weight.detach().cpu()


if __name__ == "__main__":
    fit_line(Path(sys.argv[1]))
