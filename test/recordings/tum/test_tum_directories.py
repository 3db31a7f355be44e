import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.recordings.tum.index_files import read_file_list, read_pose_list

from helpers import drive
from helpers.drive import MS, START_NS

POSE_LIST = (
    "# timestamp tx ty tz qx qy qz qw\n1.5 0.001 2 -3 0 0 0.6 0.8\n2.000000001 1 2 3 0 0 0 1\n"
)


@pytest.fixture
def directory(tmp_path):
    with TumWriter(tmp_path / "run", drive.CAMERA) as writer:
        for ms in (0, 100, 200):
            rgb = np.full((24, 32, 3), (ms, 120, 40), np.uint8)
            depth_m = np.full((24, 32), 1.2346) if ms == 100 else None
            writer.add_frame(START_NS + ms * MS, drive.compute_T_odom_base(ms), rgb, depth_m)
    return tmp_path / "run"


def test_written_frames_are_read_back(directory):
    for frame, ms in zip(
        open_recording(directory / "rgb.txt").frames(), (0, 100, 200), strict=True
    ):
        assert (frame.stamp_ns, frame.depth_m) == (START_NS + ms * MS, None)
        assert frame.calibration.camera == drive.CAMERA
        np.testing.assert_allclose(frame.T_odom_cam, drive.compute_T_odom_base(ms), atol=1e-12)
        np.testing.assert_allclose(frame.rgb[0, 0], (ms, 120, 40), atol=2)
    (frame,) = open_recording(directory, depth_topics=["depth"]).frames()
    np.testing.assert_allclose(frame.depth_m, 1.2346, atol=1e-6)
    assert abs(int(frame.rgb[0, 0, 0]) - 100) <= 2


def test_failed_write_leaves_no_files(tmp_path):
    with pytest.raises(KeyboardInterrupt), TumWriter(tmp_path / "run", drive.CAMERA) as writer:
        writer.add_frame(START_NS, np.eye(4), drive.generate_pixels(0))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_unreadable_images_are_skipped_and_counted(directory):
    first, second, third = sorted((directory / "rgb").iterdir())
    first.unlink()
    second.write_bytes(b"")
    recording = open_recording(directory)
    assert len(list(recording.frames())) == 1 and recording.log.dropped["unreadable"].count == 2
    third.unlink()
    with pytest.raises(InputError, match=r"no usable frame.\nSkipped 3"):
        list(recording.frames())


def test_missing_files_are_named(directory):
    (directory / "camera.yaml").unlink()
    with pytest.raises(InputError, match=r"lacks camera.yaml"):
        open_recording(directory)


@pytest.mark.parametrize(
    "text",
    [
        POSE_LIST.replace("\n", "\r\n"),
        "\ufeff" + POSE_LIST,
        POSE_LIST.replace(" ", "\t"),
        POSE_LIST.replace(" ", ", "),
        POSE_LIST.replace(" ", ";").replace("#;", ""),
        POSE_LIST.replace("\n", "\n\n  # note\n,,,\n"),
        POSE_LIST.replace("0.001", "1e-3").replace("1.5", "+15E-1").replace("0.8", "0.8  # start"),
        "\n".join(
            ",".join(f'"{cell}"' for cell in row.split()) for row in POSE_LIST[2:].splitlines()
        ),
        "\n".join(reversed(POSE_LIST.splitlines())),
        POSE_LIST + "3 nan nan nan nan nan nan nan\n4 -inf 0 0 0 0 0 1",
    ],
)
def test_pose_list_format_variants_are_read(tmp_path, text):
    (tmp_path / "poses.txt").write_bytes(text.encode())
    poses = read_pose_list(tmp_path / "poses.txt", 0.5)
    assert poses.stamps_ns == [1_500_000_000, 2_000_000_001]
    assert poses.poses == [((0.001, 2, -3), (0, 0, 0.6, 0.8)), ((1, 2, 3), (0, 0, 0, 1))]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (POSE_LIST.replace(".", ","), "line 2: Found 12 columns.*decimal points"),
        (POSE_LIST.replace("qx qy qz qw", "qw qx qy qz"), "line 1: the columns are tx ty tz qw"),
        (POSE_LIST.replace("0.8", "8"), "line 2.*quaternion of length 1"),
        (POSE_LIST.replace("1.5", "1700000000123456789"), "line 2.*not a time in seconds"),
        (POSE_LIST.replace("1.5", "n/a"), "line 2: 'n/a'"),
        (POSE_LIST.replace("2.000000001", "#VALUE!"), "line 3: '#VALUE!'"),
        (POSE_LIST + "end\n", "line 4: 'end'"),
        ("# nothing\n", "contains no pose"),
    ],
)
def test_invalid_pose_list_is_rejected_with_line_number(tmp_path, text, expected_error):
    (tmp_path / "poses.txt").write_text(text)
    with pytest.raises(InputError, match=expected_error):
        read_pose_list(tmp_path / "poses.txt", 0.5)


def test_file_names_may_have_spaces_and_backslashes(tmp_path):
    (tmp_path / "rgb.txt").write_text('2,"rgb\\frame 2.png"\n1\trgb/1.png \n')
    assert list(read_file_list(tmp_path / "rgb.txt").values()) == [
        tmp_path / "rgb/1.png",
        tmp_path / "rgb/frame 2.png",
    ]


@pytest.mark.parametrize(
    "row", ["n/a,rgb/1.png", ",rgb/1.png", "#REF!,rgb/1.png", "1 rgb/1.png 1.01 depth/1.png"]
)
def test_invalid_file_list_row_is_rejected_with_line_number(tmp_path, row):
    (tmp_path / "rgb.txt").write_text(f"timestamp,filename\n{row}\n2,rgb/2.png\n")
    with pytest.raises(InputError, match="line 2"):
        read_file_list(tmp_path / "rgb.txt")


def test_floor_files_of_version_1_stay_readable(directory):
    assert next(open_recording(directory).frames()).floor_z_m is None
    (directory / "floor.yaml").write_text("format_version: 1\nfloor_z_m: -154e-2\n")
    assert next(open_recording(directory).frames()).floor_z_m == -1.54
    (directory / "floor.yaml").write_text("format_version: 2\n")
    with pytest.raises(InputError, match="Upgrade"):
        open_recording(directory)
