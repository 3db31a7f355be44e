import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reflect_depth_ros import InputError
from reflect_depth_ros.training import loop
from reflect_depth_ros.training.run_directory import acquire_run_directory, compute_files_digest

from helpers.line_fit import SCHEDULE, fit_line

VERSION_1_RUN = Path(__file__).with_name("run_v1")  # interrupted in its seventh step


def make_interrupter(last_step):
    """Return an `on_step` callback that raises `KeyboardInterrupt` in call number `last_step`."""
    steps = count(1)

    def on_step():
        if next(steps) == last_step:
            raise KeyboardInterrupt
        return 1

    return on_step


def test_resumed_run_reproduces_weights_and_loss_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
    with pytest.raises(KeyboardInterrupt):
        fit_line(tmp_path / "interrupted", dropout=0.3, on_step=make_interrupter(7))
    resumed = fit_line(
        tmp_path / "interrupted", dropout=0.3, on_step=make_interrupter(7)
    )  # six steps are left
    assert torch.equal(resumed, fit_line(tmp_path / "uninterrupted", dropout=0.3))
    interrupted, uninterrupted = (
        [(e.step, e.value) for e in EventAccumulator(str(path)).Reload().Scalars("loss/square")]
        for path in (tmp_path / "interrupted" / "curves", tmp_path / "uninterrupted" / "curves")
    )
    assert interrupted == uninterrupted and len(uninterrupted) == 12


def test_version_1_run_resumes(tmp_path):
    directory = shutil.copytree(VERSION_1_RUN, tmp_path / "stored")
    with acquire_run_directory(directory, {"network": "line"}):
        resumed = fit_line(directory, on_step=make_interrupter(7))
    torch.testing.assert_close(resumed, fit_line(tmp_path / "uninterrupted"))


def test_validation_is_logged_and_does_not_change_weights(tmp_path):
    validated = fit_line(
        tmp_path / "a", dropout=0.3, validate=lambda: {"random": float(torch.rand(1))}
    )
    assert torch.equal(validated, fit_line(tmp_path / "b", dropout=0.3))
    curve = EventAccumulator(str(tmp_path / "a" / "curves")).Reload().Scalars("validation/random")
    assert len(curve) == 5 and curve[-1].step == 12


def test_each_item_is_sampled_once_per_epoch():
    indices = [
        i
        for batch in loop._iter_batch_indices(10, replace(SCHEDULE, step_count=5), 0)
        for i in batch
    ]
    assert sorted(indices[:10]) == sorted(indices[10:]) == list(range(10))
    assert indices[:10] != indices[10:]


def test_mismatched_or_damaged_checkpoint_is_rejected_and_preserved(tmp_path):
    path = shutil.copytree(VERSION_1_RUN, tmp_path / "run") / "checkpoint.safetensors"
    original_bytes = path.read_bytes()
    with pytest.raises(InputError, match="'seed': 0"):
        fit_line(path.parent, replace(SCHEDULE, seed=1))
    assert path.read_bytes() == original_bytes
    path.write_bytes(original_bytes[:-9])
    with pytest.raises(InputError, match="damaged"):
        fit_line(path.parent)


def test_one_non_finite_gradient_is_skipped_and_many_raise(tmp_path):
    steps = count()
    assert (
        fit_line(tmp_path / "a", on_step=lambda: torch.nan if next(steps) == 3 else 1)
        .isfinite()
        .all()
    )
    with pytest.raises(InputError, match="since step 1"):
        fit_line(tmp_path / "b", replace(SCHEDULE, step_count=50), on_step=lambda: torch.nan)


def test_run_directory_rejects_concurrent_runs_other_settings_and_other_files(tmp_path):
    first, second = (acquire_run_directory(tmp_path / "run", {"seed": 0}) for _ in range(2))
    with first, pytest.raises(InputError, match="Another run"), second:
        pass
    with (
        pytest.raises(InputError, match="other seed"),
        acquire_run_directory(tmp_path / "run", {"seed": 1}),
    ):
        pass
    with (
        pytest.raises(InputError, match="already exists"),
        acquire_run_directory(tmp_path, {"seed": 0}),
    ):
        pass


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graph_matches_eager_steps(tmp_path):
    replayed = fit_line(tmp_path / "a", replace(SCHEDULE, use_cuda_graph=True), dropout=0.3)
    torch.testing.assert_close(replayed, fit_line(tmp_path / "b", dropout=0.3))


def test_run_does_not_resume_on_changed_input(tmp_path):
    label_file, directory = tmp_path / "label.png", tmp_path / "run"

    def claim_run(content):
        label_file.write_bytes(content)
        with acquire_run_directory(directory, {"seed": 0}, compute_files_digest([label_file])):
            pass

    claim_run(b"first")
    with pytest.raises(InputError, match="other input data"):
        claim_run(b"other")
    claim_run(b"first")
    (directory / "run.json").write_text(
        '{"format_version": 1, "seed": 0}'
    )  # stored without a digest
    claim_run(b"first")


def test_non_utf8_output_path_is_rejected_before_training(tmp_path):
    with (
        pytest.raises(InputError, match="UTF-8"),
        acquire_run_directory(tmp_path / "K\udcfcche", {}),
    ):
        pass
    assert not any(tmp_path.iterdir())
