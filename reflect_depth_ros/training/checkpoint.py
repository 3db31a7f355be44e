"""Training checkpoints: the weights, optimiser states and step count in one safetensors file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from ..errors import InputError
from ..storage.atomic import write_file
from ..storage.validation import check_version

FORMAT_VERSION = 1
CHECKPOINT_FILE = "checkpoint.safetensors"


class Checkpoint:
    """Saves and restores the state of a run. It restores only a run with equal `run_settings`."""

    def __init__(
        self,
        directory: Path,
        model: nn.Module,
        optimizers: Sequence[Optimizer],
        run_settings: Mapping[str, int],
    ) -> None:
        self._path = directory / CHECKPOINT_FILE
        self._model = model
        self._optimizers = optimizers
        self._run_settings = run_settings

    def save_state(self, step_count: int) -> None:
        """Atomically write the state after `step_count` completed steps."""
        tensors = {
            f"model/{name}": value for name, value in get_trainable_state(self._model).items()
        }
        for optimizer_index, optimizer in enumerate(self._optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {
                    f"{optimizer_index}/{index}/{name}": value for name, value in state.items()
                }
        header = {"version": FORMAT_VERSION, "step": step_count, "run": self._run_settings}
        write_tensors(self._path, tensors, {key: json.dumps(v) for key, v in header.items()})

    def restore_state(self) -> int:
        """Load the model and optimisers, and return the completed step count: 0 with no file."""
        if not self._path.exists():
            return 0
        remedy = "Choose another output directory, or remove this one."
        try:
            with safe_open(self._path, "pt") as file:
                header = {key: json.loads(value) for key, value in (file.metadata() or {}).items()}
                check_version(self._path, header.get("version"), FORMAT_VERSION)
                groups: dict[str, dict[str, Tensor]] = {}
                for key in file.keys():  # noqa: SIM118
                    group, name = key.split("/", 1)
                    groups.setdefault(group, {})[name] = file.get_tensor(key)
            if header["run"] != self._run_settings:
                raise InputError(
                    f"{self._path} belongs to a run with the settings {header['run']}, but this "
                    f"run has {self._run_settings}. {remedy}"
                )
            _load_trainable_state(self._model, groups["model"])
            for optimizer_index, optimizer in enumerate(self._optimizers):
                state: dict[int, dict[str, Tensor]] = {}
                for key, value in groups.get(str(optimizer_index), {}).items():
                    index, name = key.split("/")
                    state.setdefault(int(index), {})[name] = value
                optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
            return int(header["step"])
        except InputError:
            raise
        except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{self._path} is damaged, or belongs to another network ({error}). {remedy}"
            ) from error


def get_trainable_state(model: nn.Module) -> dict[str, Tensor]:
    """Return the trainable parameters and persistent buffers. A shared tensor appears once."""
    state = model.state_dict()
    trainable = [
        *(item for item in model.named_parameters() if item[1].requires_grad),
        *model.named_buffers(),
    ]
    return {name: state[name] for name, _ in trainable if name in state}


def _load_trainable_state(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    if mismatched_keys := tensors.keys() ^ get_trainable_state(model).keys():
        raise ValueError(f"{min(mismatched_keys)} is in only one of the file and the network")
    model.load_state_dict(tensors, strict=False)


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Atomically write `tensors`, from any device, to the safetensors file `path`."""
    write_file(path, save({k: v.cpu().contiguous() for k, v in tensors.items()}, metadata))
