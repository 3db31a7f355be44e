"""A one-layer completion network with known outputs, and a scene to run it on."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from reflect_depth_ros import Config, Pipeline
from reflect_depth_ros.geometry import Calibration, DepthFrame, Frame
from reflect_depth_ros.geometry.voxel_grid import GridSpec
from reflect_depth_ros.inference import Bundle, CompletionManifest, Segmentation
from reflect_depth_ros.semantic_classes import NYU_NAMES

from helpers.analytic_scenes import CAMERA, ROOM, Box, render_scene

FLOOR, WALL, CHAIR, SOFA, TABLE, OBJECT = map(
    NYU_NAMES.index, ("floor", "wall", "chair", "sofa", "table", "object")
)
SPEC = GridSpec((40, 20, 40), 0.08, 1.5)
CRATE = Box((1.41, -0.39, 0.0), (2.01, 0.41, 0.61))
SCENE = (ROOM, CRATE)


def write_completion_bundle(directory, **fields):
    """Write a network that outputs the voted class, and `object` elsewhere, even in free space."""
    manifest = CompletionManifest(
        **{"name": "one-layer", "licence": "CC0-1.0", "grid": SPEC} | fields
    )
    class_count, input_shape = len(manifest.classes), manifest.input_shape
    weight, bias = (
        np.zeros((class_count, input_shape[1]), np.float32),
        np.zeros(class_count, np.float32),
    )
    weight[:, 1:], weight[-1, 0], bias[-1] = 20 * np.eye(class_count, input_shape[1] - 1), -0.5, 3
    graph = helper.make_graph(
        [helper.make_node("Conv", ["volume", "weight", "bias"], ["logits"])],
        "one-layer",
        [helper.make_tensor_value_info("volume", TensorProto.FLOAT, input_shape)],
        [
            helper.make_tensor_value_info(
                "logits", TensorProto.FLOAT, (1, class_count, *input_shape[2:])
            )
        ],
        [
            numpy_helper.from_array(weight[..., None, None, None], "weight"),
            numpy_helper.from_array(bias, "bias"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Bundle.write_directory(directory, manifest, model.SerializeToString())
    return directory


def render_classified_frame(T_world_cam, scene=SCENE, crate=TABLE):
    """Return a frame with exact depth, and the logits of a perfect segmenter."""
    depth_m, rgb = render_scene(scene, T_world_cam)
    z_m = (CAMERA.rays() @ T_world_cam[2, :3]) * depth_m + T_world_cam[2, 3]
    on_crate = depth_m < render_scene(scene[:1], T_world_cam)[0]
    labels = np.where(on_crate, crate, np.where(z_m < 0.01, FLOOR, WALL))
    logits = np.float32(8) * (np.arange(len(NYU_NAMES))[:, None, None] == labels)
    return DepthFrame(0, "camera", CAMERA, T_world_cam, depth_m, None, rgb, classes=logits)


class CompletionHarness:
    """A pipeline with completion, fed by a depth camera at 2 Hz."""

    def __init__(self, model, map_settings=None, time_share=None, **settings):
        completion = {"model": str(model), "segmenter": ""} | settings
        config = Config(completion=completion, map=map_settings or {})
        self.pipeline = Pipeline(config, predict=False, complete=True, time_share=time_share)
        self.completer, self._stamp_ns = self.pipeline.completer, 0

    def process_and_get_voxels(self, *arguments, **options):
        """Run `process_view`, and return the voxels with its prediction included."""
        self.process_view(*arguments, **options)
        return self.pipeline.semantics()

    def process_view(self, T_world_cam, T_odom_cam=None, floor_z_m=0.0, T_map_odom=None, **options):
        """Render the view from `T_world_cam`, and process it as the next frame."""
        rendered = render_classified_frame(T_world_cam, **options)
        # Stub the segmenter with the true classes: a real network cannot classify these boxes.
        segmentation = Segmentation(rendered.classes)
        self.completer._segmenter = SimpleNamespace(predict_classes=lambda *_: segmentation)
        self._stamp_ns += 5 * 10**8
        T_odom_cam = T_world_cam if T_odom_cam is None else T_odom_cam
        frame = Frame(
            self._stamp_ns, "camera", Calibration.from_pinhole(CAMERA), T_odom_cam, rendered.rgb
        )
        self.pipeline.process(
            replace(frame, depth_m=rendered.depth_m, floor_z_m=floor_z_m, T_map_odom=T_map_odom)
        )


def find_voxel(voxels, point_m):
    """Return the index of the voxel that contains `point_m`, or None."""
    distances_m = np.abs(voxels.centers_m - point_m).max(axis=1)
    return int(distances_m.argmin()) if (distances_m < 0.55 * voxels.voxel_size_m).any() else None


def as_set(voxels):
    """Return the voxels as a set of (x, y, z in millimetres, label, observed)."""
    rows = np.column_stack([np.rint(voxels.centers_m * 1000), voxels.labels, voxels.observed])
    return set(map(tuple, rows.tolist()))
