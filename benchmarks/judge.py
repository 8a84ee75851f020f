"""A small classifier of Fashion-MNIST, whose features judge samples. No model is trained against it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fewstep.settings import Settings
from fewstep_models.data import builtin

EPOCHS, BATCH = 2, 128


class Judge:
    def __init__(self) -> None:
        """Trains on the first call, in about a minute, and keeps the weights in the cache folder."""
        torch.manual_seed(0)
        self.network = nn.Sequential(
            *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU()),
            nn.Linear(128, 10),
        )
        path = Settings().cache / "judge.pt"
        if not path.exists():
            self._train()
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            torch.save(self.network.state_dict(), path)
        self.network.load_state_dict(torch.load(path))

    @torch.no_grad()
    def __call__(self, images: NDArray[np.floating]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The features (n, 128) and the classes (n,) of images in [-1, 1]."""
        features = torch.cat(
            [self.network[:-1](part.float()) for part in torch.from_numpy(images).split(BATCH)]
        )
        return features.numpy(), self.network[-1](features).argmax(dim=1).numpy()

    def _train(self) -> None:
        data = builtin.fashion()
        images, labels = torch.from_numpy(data.samples).float(), torch.from_numpy(data.labels)
        batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(images)).split(BATCH)]
        optimizer = torch.optim.Adam(self.network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, len(batches))
        for batch in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(self.network(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
