"""CleanerS's 2D network: a frozen, pretrained encoder with SegFormer's all-MLP decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError, get_first_line

ENCODERS = {"segformer": "nvidia/mit-b2", "resnet50": "microsoft/resnet-50"}
FEATURE_CHANNELS = 256  # equal to the width of the paper's 3D networks
_STAGE_COUNT = 4  # encoder stages whose outputs are fused


class ImageFeatures(nn.Module):
    """Computes features and class logits at given points of an image.

    `encoder` is a key of `ENCODERS`, or the hub name or directory of a SegFormer or ResNet.
    """

    def __init__(self, encoder: str, class_count: int) -> None:
        from transformers import AutoModel

        super().__init__()
        source = ENCODERS.get(encoder, encoder)
        try:
            model = AutoModel.from_pretrained(source, use_safetensors=True, trust_remote_code=False)
            widths = model.config.hidden_sizes[-_STAGE_COUNT:]
        except Exception as error:  # transformers raises the exceptions of several libraries
            raise InputError(
                f"{source} did not load as an encoder: {get_first_line(error)}\n"
                "Set --encoder to the hub name or directory of a SegFormer or ResNet with "
                "safetensors weights."
            ) from error
        self.encoder = model.float().requires_grad_(False)
        self.stages = nn.ModuleList(nn.Conv2d(width, FEATURE_CHANNELS, 1) for width in widths)
        self.fuse = nn.Sequential(
            nn.Dropout(0.5),
            nn.Conv2d(_STAGE_COUNT * FEATURE_CHANNELS, FEATURE_CHANNELS, 1, bias=False),
            nn.BatchNorm2d(FEATURE_CHANNELS),
            nn.ReLU(),
        )
        # A linear layer commutes with upsampling, so it is applied to the sampled points only.
        self.classify = nn.Linear(FEATURE_CHANNELS, class_count)

    def forward(
        self, image: Tensor, image_indices: Tensor, coordinates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (K, channels) features and logits of a normalised `image` batch at K points.

        `image_indices` is each point's image, ascending. `coordinates` is (K, 2) in [-1, 1].
        """
        feature_maps = self.encoder.eval()(image, output_hidden_states=True).hidden_states[
            -_STAGE_COUNT:
        ]
        resized = [
            F.interpolate(stage(values), feature_maps[0].shape[2:], mode="bilinear")
            for stage, values in zip(self.stages, feature_maps, strict=True)
        ]
        # Equivalent to upsampling to the image size and then indexing pixels.
        sampled = [
            F.grid_sample(
                values[None],
                coordinates[image_indices == index][None, None],
                "bilinear",
                "border",
                False,
            )
            for index, values in enumerate(self.fuse(torch.cat(resized, dim=1)).float())
        ]
        features = torch.cat(sampled, dim=3)[0, :, 0].T
        return features, self.classify(features)
