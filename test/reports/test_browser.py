"""Open the reports in Chromium, offline and outside their output directories."""

import base64
import math
import re
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from reflect_depth_ros.completion import Semantics
from reflect_depth_ros.faults import Fault, FaultCode
from reflect_depth_ros.geometry import Mesh
from reflect_depth_ros.mapping.queries.occupancy_grid import OccupancyGrid
from reflect_depth_ros.objects import ObjectInstance
from reflect_depth_ros.reports import MapReport
from reflect_depth_ros.reports.completion_report import save_completion_report

from helpers.report_frames import make_frame

playwright = pytest.importorskip("playwright.sync_api")

LIST_IMAGES_SCRIPT = "images => images.map(image => [image.alt, image.naturalWidth, image.width])"
# Renders a view now, and returns its canvas and the pixel of each point of the scene.
CAPTURE_SCRIPT = """([name, points]) => {
  const view = report[name];
  view.layerManager.updateLayers();
  view.redraw("test");
  const pixels = points.map((point) => view.getViewports()[0].project(point).slice(0, 2));
  return [view.getCanvas().toDataURL(), pixels];
}"""
USER_TEXT = '"></script><img src=x onerror=alert(1)><!--<script>{{ 7 * 7 }} ${1} 椅子'
RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)
CLASSES = [SimpleNamespace(name=USER_TEXT, color=color) for color in (RED, GREEN, BLUE)]
OBSERVED_M, COMPLETED_M = (1, 1.2, 0.4), (3, 1.2, 0.4)
VOXELS = Semantics(
    np.array([OBSERVED_M, COMPLETED_M]),
    np.array([1, 2], np.uint8),
    np.ones(2),
    np.array([True, False]),
    CLASSES,
    0.8,
)


@pytest.fixture(scope="module")
def browser(loopback_only):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@contextmanager
def open_page(browser, path):
    """Yield the loaded page, and check afterwards that it made no request and logged no error."""
    viewport = {"width": 900, "height": 420}
    with browser.new_page(offline=True, viewport=viewport) as page:
        requested_urls, errors = [], []
        page.set_default_timeout(120_000)  # WebGL runs on the CPU
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        if page.locator(".view").count():
            page.wait_for_function(
                "() => globalThis.report && Object.values(report).every((v) => v.isInitialized)"
            )
        yield page
    assert [url for url in requested_urls if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []


def capture_view(page, name, points_m=()):
    """Return the RGB image of the view `name`, and the pixel of each of `points_m`."""
    url, pixels = page.evaluate(CAPTURE_SCRIPT, [name, [list(point) for point in points_m]])
    png = np.frombuffer(base64.b64decode(url.split(",")[1]), np.uint8)
    return cv2.imdecode(png, cv2.IMREAD_COLOR)[..., ::-1], np.array(pixels)


def read_colors(page, name, *points_m):
    image, pixels = capture_view(page, name, points_m)
    return np.array([image[int(y), int(x)] for x, y in pixels])


def point_at(page, name, point_m, action="click"):
    """Click or hover over the pixel of `point_m` in the view `name`."""
    x, y = capture_view(page, name, [point_m])[1][0].tolist()
    view = page.locator("#scene-view" if name == "sceneDeck" else "#grid-view")
    getattr(view, action)(position={"x": x, "y": y})


@pytest.fixture(scope="module")
def room_page(browser, tmp_path_factory):
    """A red 4 m floor under a ceiling, at the origin. Every string in it is `USER_TEXT`."""
    square_m = np.array([(0, 0, 0), (4, -2, 0), (4, 2, 0), (0, 2, 0), (0, -2, 0)], float)
    triangles = np.array([(4, 1, 2), (4, 2, 3)])
    mesh = Mesh(
        np.vstack([square_m, square_m + np.array([0, 0, 1.5])]),
        np.vstack([triangles, triangles[:, ::-1] + 5]),
        np.repeat([RED, BLUE], 5, axis=0).astype(np.uint8),
    )
    cells = np.array([[0, 100], [-1, 0]], np.int8)
    chair = ObjectInstance(0, USER_TEXT, 0.9, (3.5, -1.5, 0.2), (0.4, 0.3, 0.4), 0.3, 1, GREEN)
    report = MapReport(USER_TEXT + "\udcff")
    for index in range(20):
        fault = Fault(FaultCode.IMAGE_DARK, USER_TEXT) if 12 <= index < 15 else None
        report.add_frame(make_frame(index, fault, USER_TEXT), {USER_TEXT: 1.0})
    path = tmp_path_factory.mktemp("room") / "report.html"
    grid = OccupancyGrid(cells, 2.0, np.array([0, -2, 0]))
    report.save_html(path, mesh, {USER_TEXT: USER_TEXT}, [USER_TEXT], VOXELS, grid, [chair])
    with open_page(browser, path) as page:
        yield page


@pytest.fixture
def page(room_page):
    room_page.click("#fit")
    return room_page


def test_each_layer_is_drawn_only_while_checked(page):
    points_m = (1, -1, 0), OBSERVED_M, COMPLETED_M
    assert read_colors(page, "sceneDeck", *points_m)[0].argmax() == 0  # the ceiling is culled
    for name, expected in ("observed", [False, True, False]), ("completed", [False, False, True]):
        page.check(f"[name={name}]")
        colors = read_colors(page, "sceneDeck", *points_m)
        assert (colors[:, 1:].max(axis=1) > 80).tolist() == expected
        page.uncheck(f"[name={name}]")
    for name in "objects", "path", "mesh":
        before, _ = capture_view(page, "sceneDeck")
        page.uncheck(f"[name={name}]")
        assert (capture_view(page, "sceneDeck")[0] != before).any(axis=2).sum() > 50, name
        page.check(f"[name={name}]")


def test_distances_are_measured_in_both_views(page):
    page.check("[name=observed]")
    for name, start_m, end_m in [
        ("sceneDeck", (3, -1, 0), (1, 1.2, 0.8)),  # from the floor to the top of a voxel
        ("gridDeck", (0.5, -1, 0), (3.5, 1, 0)),
    ]:
        for point_m, text in (start_m, "second point"), (end_m, "horizontal"):
            point_at(page, name, point_m)
            page.locator("#measurement", has_text=text).wait_for()
        distance_m = float(page.inner_text("#distance").removesuffix(" m"))
        assert distance_m == pytest.approx(math.dist(start_m, end_m), abs=0.08)  # 3 pixels
        page.click("#clear")
    page.uncheck("[name=observed]")


def test_grid_has_y_up_and_a_true_scale_bar(page):
    colors = read_colors(page, "gridDeck", (1, -1, 0), (2.5, -1, 0), (1, 1, 0))
    assert colors[:, 0].tolist() == [245, 0, 110]  # free, occupied, unknown
    length_m = float(page.inner_text("#scale-bar").removesuffix(" m"))
    _, pixels = capture_view(page, "gridDeck", [(0, 0, 0), (length_m, 0, 0)])
    assert page.locator("#scale-bar").bounding_box()["width"] == pytest.approx(
        pixels[1, 0] - pixels[0, 0], abs=1
    )


def test_timeline_moves_the_camera_and_dragging_orbits(page):
    page.click("text=1.2–1.4 s")
    assert re.match(r"Frame 13 of 20.*withheld. The image was", page.inner_text("#frame-status"))
    image, pixels = capture_view(page, "sceneDeck", [(1.2, 0, 1), (4, 2, 0)])
    center_px = np.array(image.shape[1::-1]) / 2
    np.testing.assert_allclose(pixels[0], center_px, atol=1)

    positions = {"source_position": {"x": 100, "y": 100}, "target_position": {"x": 200, "y": 100}}
    page.drag_and_drop("#scene-view", "#scene-view", steps=3, **positions)
    _, orbited_px = capture_view(page, "sceneDeck", [(1.2, 0, 1), (4, 2, 0)])
    assert math.dist(orbited_px[0], center_px) < 1 and math.dist(orbited_px[1], pixels[1]) > 20

    page.select_option("#view-mode", "camera")
    page.fill("#frame", "17")
    page.click("#play")
    page.locator("#frame-status", has_text="Frame 20 of 20").wait_for()
    _, pixels = capture_view(page, "sceneDeck", [(3.9, -0.5, 0.75)])
    focal_px = center_px[1] / (0.75 * math.tan(math.radians(30)))
    np.testing.assert_allclose(pixels[0], center_px + focal_px * np.array([0.25, 0.125]), atol=1)


def test_user_text_stays_text(page):
    point_at(page, "sceneDeck", (3.5, -1.5, 0.4), "hover")
    page.locator(".deck-tooltip", has_text=USER_TEXT).wait_for()
    for selector in "h1", "dt", "dd", ".note", ".faults", "#classes", "#frame-status":
        assert USER_TEXT in page.text_content(selector), selector
    assert page.locator("[onerror]").count() == 0 and page.locator("script").count() == 3
    assert "Permission is hereby granted" in page.text_content("footer")
    assert "Apache License" in page.text_content("footer")


def test_completion_report_draws_three_views(browser, tmp_path):
    path = tmp_path / "report.html"
    save_completion_report(path, USER_TEXT, {}, [USER_TEXT], [], {1: (VOXELS, VOXELS)})
    with open_page(browser, path) as page:
        views = np.array_split(capture_view(page, "sceneDeck")[0], 3, axis=1)
    has_green_and_blue = [(view.max(axis=(0, 1))[1:] > 80).tolist() for view in views]
    assert has_green_and_blue == [[True, False], [True, True], [True, True]]


@pytest.mark.parametrize(
    ("fixture_name", "expected_text", "min_image_count"),
    [("mapped_directory", "Timings", 5), ("labelled_directory", "Uncertainty", 2)],
)
def test_report_renders_offline_at_laptop_and_phone_widths(
    browser, request, fixture_name, expected_text, min_image_count, tmp_path
):
    report = tmp_path / "mailed.html"
    shutil.copy(request.getfixturevalue(fixture_name) / "report.html", report)
    with open_page(browser, report) as page:
        assert "drive" in page.inner_text("body") and expected_text in page.inner_text("body")
        for width in (900, 390):
            page.set_viewport_size({"width": width, "height": 420})
            images = page.eval_on_selector_all("img", LIST_IMAGES_SCRIPT)
            assert len(images) >= min_image_count  # the label report has a row for each segment
            assert [name for name, *widths in images if not all(widths)] == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width
