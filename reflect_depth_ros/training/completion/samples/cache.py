"""The cache of completion samples that are generated from rendered rooms and from NYU.

A group is one room's clip or one NYU frame. Its directory holds `<kind>/<index>.npz`, where samples
with the same index are encodings of the same observation. The kinds are `map` (the live input),
`frame` (the paper's single-frame input), `sensor` (`map` from ground-truth depth) and the keys of
`NOISE_MODELS`. Each is also stored on the small grid, as `<kind>_small`.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock

from ....completion.sample_file import Sample
from ....config.training.completion import SampleConfig
from ....console import track_progress
from ....inference import open_bundle, require_classes
from ....semantic_classes import NYU_NAMES
from ....storage import cache
from ....storage.atomic import remove_temporary_files_for, write_atomically
from .coarsening import coarsen_sample

_REVISION = 2  # part of the cache key: increment it when sample generation changes
SamplesByKind = dict[str, Sample]  # of one observation


def get_samples_directory(config: SampleConfig, *source: object) -> Path:
    """Return the cache directory for `config.depth_model` and the values that identify `source`."""
    bundle = open_bundle(config.depth_model)
    require_classes(bundle.manifest, "--depth-model", NYU_NAMES)
    return cache.get_entry_directory(
        "completion", _REVISION, bundle.digest, bundle.manifest, *source
    )


def write_group(directory: Path, observations: Iterator[SamplesByKind]) -> None:
    """Atomically write a group, unless `directory` exists: then `observations` is not consumed.

    A file lock makes this safe when several processes share the cache.
    """
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_name(f".{directory.name}.lock")):
        if directory.exists():
            return
        remove_temporary_files_for(directory)
        with write_atomically(directory) as temporary:
            temporary.mkdir()
            for index, samples in enumerate(observations):
                for kind, full in samples.items():
                    for name, sample in ((kind, full), (f"{kind}_small", coarsen_sample(full))):
                        (temporary / name).mkdir(exist_ok=True)
                        (temporary / name / f"{index:03}.npz").write_bytes(sample.to_bytes())


def list_sample_paths(groups: Iterable[Path], kind: str, small_grid: bool = False) -> list[Path]:
    """Return the samples of `kind` in the directories `groups`, ordered by group and index."""
    name = f"{kind}_small" if small_grid else kind
    return [path for group in groups for path in sorted((group / name).glob("*.npz"))]


def load_samples(paths: Sequence[Path]) -> list[Sample]:
    """Read the samples at `paths`, with a progress bar."""
    return [Sample.read_file(path) for path in track_progress(paths, "Reading", len(paths))]
