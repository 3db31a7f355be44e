"""Completion samples, the saved semantic layer, class maps and completion manifests."""

import io
import zipfile
from pathlib import Path

import numpy as np

from reflect_depth_ros.completion import layer_file
from reflect_depth_ros.completion.sample_file import Sample
from reflect_depth_ros.completion.semantic_layer import SemanticLayer
from reflect_depth_ros.geometry.voxel_grid import GridSpec
from reflect_depth_ros.inference import CompletionManifest
from reflect_depth_ros.labels.stages.segmenters import read_class_map

FIXTURES = Path(__file__).parents[1] / "completion"
MANIFEST = CompletionManifest(name="tiny", licence="CC0-1.0", grid=GridSpec((8, 4, 8), 0.32, 1.4))


def read_member(fixture, name):
    with zipfile.ZipFile(FIXTURES / fixture) as archive:
        return archive.read(name)


def replace_member(fixture, name, data, path):
    """Copy `fixture` to `path` with `data` as entry `name`, under a valid checksum."""
    with (
        zipfile.ZipFile(FIXTURES / fixture) as source_archive,
        zipfile.ZipFile(path, "w") as new_archive,
    ):
        for entry in source_archive.namelist():
            new_archive.writestr(entry, data if entry == name else source_archive.read(entry))
    return path


def test_mutated_sample_is_read_or_rejected(fuzz, catch_input_error, tmp_path):
    def check_sample(path):
        sample = Sample.read_file(path)
        assert sample.inputs.shape[1:] == sample.labels.shape == sample.grid.spec.shape

    def parse_input(data):
        (tmp_path / "sample.npz").write_bytes(data)
        check_sample(tmp_path / "sample.npz")

    def parse_voxels(data):
        check_sample(replace_member("sample_v1.npz", "voxels.npy", data, tmp_path / "sample.npz"))

    fuzz(parse_input, (FIXTURES / "sample_v1.npz").read_bytes(), rounds=300)
    fuzz(parse_voxels, read_member("sample_v1.npz", "voxels.npy"), rounds=150)
    header = {"descr": "<i4", "fortran_order": False, "shape": (10**10,)}
    np.lib.format.write_array_header_1_0(oversized_header := io.BytesIO(), header)
    assert "damaged" in catch_input_error(parse_voxels, oversized_header.getvalue())


def test_mutated_layer_is_read_or_rejected(fuzz, tmp_path):
    def parse_input(data):
        path = replace_member(
            "semantics_v1.tsdf", "layers/semantics.json", data, tmp_path / "m.tsdf"
        )
        layer = SemanticLayer(MANIFEST.grid, 12, 12, 2**23)
        for _, number in layer_file.read_tiles(path, layer, MANIFEST) or []:
            assert layer.store.read_tile(number)[..., -1].max() < 12

    fuzz(parse_input, read_member("semantics_v1.tsdf", "layers/semantics.json"), rounds=100)


def test_mutated_manifest_is_read_or_rejected(fuzz, tmp_path):
    def parse_input(data):
        (tmp_path / "manifest.json").write_bytes(data)
        assert 1 <= CompletionManifest.read_file(tmp_path / "manifest.json").grid.size <= 256**3

    fuzz(parse_input, MANIFEST.model_dump_json().encode())


def test_mutated_class_map_is_read_or_rejected(fuzz, tmp_path):
    def parse_input(data):
        (tmp_path / "classes.yaml").write_bytes(data)
        for labels in read_class_map(tmp_path / "classes.yaml").values():
            assert isinstance(labels, list) and all(isinstance(label, str) for label in labels)

    fuzz(parse_input, b'sofa: [sofa, "armchair"]\nPallet:\n  - skid\nobject: "*"\n', rounds=100)
