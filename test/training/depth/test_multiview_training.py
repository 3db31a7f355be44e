import pytest
import torch
from torch.nn import functional as F

from reflect_depth_ros import InputError
from reflect_depth_ros.export.multiview import export_multiview
from reflect_depth_ros.inference import Bundle
from reflect_depth_ros.inference.manifest import MultiViewManifest
from reflect_depth_ros.networks.cost_volume import compute_cost_volume
from reflect_depth_ros.networks.multiview import MultiViewNetwork
from reflect_depth_ros.training.depth.multiview_loss import compute_multiview_loss
from reflect_depth_ros.training.depth.pretraining import save_weights
from reflect_depth_ros.training.depth.rendered_clips import CLIPS_PER_ROOM, render_dataset

SIZE = (64, 48)


@pytest.fixture(scope="module")
def data():
    return render_dataset([1000], "light", (SIZE, SIZE), torch.device("cpu"))


def test_rendered_clips_match_best_at_their_true_depth(data):
    images = torch.cat([data["image"][:CLIPS_PER_ROOM, None], data["sources"]], 1).flatten(0, 1)
    patches = F.unfold(images.float().mean(1, keepdim=True), 4, padding=2)
    patches = patches.unflatten(2, (SIZE[1] + 1, -1))[..., :-1, :-1]
    features = F.normalize(patches - patches.mean(1, keepdim=True), dim=1)
    offsets = torch.linspace(-0.6, 0.6, 5)[:, None, None]
    log_depths = data["clip_depth_m"].float().clamp(min=0.1).log() + offsets
    geometry = data["intrinsics"][:CLIPS_PER_ROOM], data["T_source_ref"]
    features = features.unflatten(0, (CLIPS_PER_ROOM, -1))
    _, scores = compute_cost_volume(features, log_depths, *geometry)
    assert offsets[scores.mean((0, 1, 3, 4)).argmax()].abs() < 1e-6


def test_optimizer_steps_reduce_the_loss(data):
    torch.manual_seed(0)
    model, clips = MultiViewNetwork(), torch.arange(2)
    log_prior = F.avg_pool2d(data["clip_depth_m"].float().clamp(min=0.1).log(), 8)
    data = data | {"log_prior": log_prior, "affinity": torch.randn(CLIPS_PER_ROOM, 8, 6, 8)}
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-3), []
    for _ in range(8):
        torch.manual_seed(1)  # the same perturbations in each step
        loss = sum(compute_multiview_loss(model, data, clips).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]


def test_saved_weights_export_as_a_bundle(tmp_path):
    path = save_weights(MultiViewNetwork(), tmp_path, "multiview")
    export_multiview(path, tmp_path / "bundle")  # raises unless the graph agrees with torch
    bundle = Bundle.open_directory(tmp_path / "bundle", MultiViewManifest)
    assert [value.name for value in bundle.read_graph().graph.output] == ["depth", "deviation"]
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="train accurate"):
        export_multiview(path, tmp_path / "other")
