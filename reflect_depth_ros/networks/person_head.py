"""A person segmenter: one linear layer on the frozen features of a `MonocularNetwork`."""

from torch import Tensor, nn
from torch.nn import functional as F

from .starter import Architecture, MonocularNetwork


class PersonHead(nn.Linear):
    """Maps (B, 1 + patches, C) features to (B, 1, h, w) logits, at twice the patch resolution."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(len(architecture.feature_layers) * architecture.backbone.width, 4)
        self._grid = architecture.patch_grid[::-1]

    def forward(self, features: Tensor) -> Tensor:
        logits = super().forward(features)[:, 1:]
        return F.pixel_shuffle(logits.transpose(1, 2).unflatten(2, self._grid), 2)


class NetworkWithPersonHead(MonocularNetwork):
    """A shipped network: it returns the person logits after the other outputs."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.person = PersonHead(architecture)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        features = self.extract_features(image)
        log_depth, affinity, logits = self.decoder(features, image)
        return log_depth.exp(), affinity, logits, self.person(features)
