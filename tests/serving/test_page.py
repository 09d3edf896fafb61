"""The page in a real browser."""

import csv
import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright

from detr.media.drawing import colour_of
from tests.inference.blocks import picture
from tests.serving.served import PHOTO, encoded, serving

NAMES = ["red", '<img src=x onerror="document.title=1">', "=1+1, 猫"]
MODEL = {"names": NAMES, "threshold": 0.5, "masks": True}
SEND = """([kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], `${kind}.png`));
  const options = { dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true };
  document.body.dispatchEvent(kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
}"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=camera)


@pytest.fixture(scope="module")
def server():
    with serving(MODEL) as client:
        yield client


@contextmanager
def opened(browser, server, path="/", **options):
    """Whatever a test does, the page must raise no error and ask no other server."""
    with browser.new_page(**options) as page:
        errors, page.asked = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: page.asked.append(request.url))
        page.goto(f"{server.base_url}{path}")
        yield page
        assert not errors
        assert all(url.startswith((str(server.base_url), "blob:", "data:")) for url in page.asked)


@pytest.fixture
def page(browser, server):
    with opened(browser, server) as page:
        yield page


def choose(page, *files):
    given = [{"name": name, "mimeType": "", "buffer": content} for name, content in files]
    page.set_input_files("#files", given or {"name": "a.png", "mimeType": "", "buffer": encoded(PHOTO)})


def has_total(page, text):
    expect(page.locator("#total")).to_have_text(text)


def download(page, button):
    with page.expect_download() as started:
        page.get_by_role("button", name=button, exact=True).click()
    return started.value.path()


def test_the_slider_and_the_switches_act_without_the_server(page):
    choose(page)
    has_total(page, "2 objects")
    expect(page.locator("#time")).to_contain_text("160 × 128")
    asked = len(page.asked)
    page.get_by_label("Threshold").fill("0.2")
    has_total(page, "3 objects")
    page.get_by_role("switch", name="red").uncheck()
    has_total(page, "2 objects")
    page.get_by_label("Threshold").fill("0.7")
    has_total(page, "0 objects")
    assert page.locator("#classes b").all_text_contents() == ["1", "0", "0"]
    page.get_by_role("button", name="own").click()
    has_total(page, "1 object")
    assert len(page.asked) == asked


def test_names_stay_text_and_downloads_hold_what_is_shown(page, server):
    name = "<b>-a.png"
    choose(page, (name, encoded(PHOTO)))
    has_total(page, "2 objects")
    assert page.locator("#classes span").all_text_contents() == NAMES
    assert page.locator("#file").text_content() == name and "relation-detr" in page.title()
    rows = server.post("/detect", files={"image": (name, encoded(PHOTO))}).json()
    assert json.loads(download(page, "JSON").read_bytes()) == rows

    page.get_by_label("Threshold").fill("0.2")
    table = list(csv.DictReader(download(page, "CSV").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["name"] for row in table] == [*NAMES[:2], f"'{NAMES[2]}"]
    assert [table[0][key] for key in ("score", "x", "y", "width", "height")] == ["0.9", "8", "12", "32", "48"]


def test_a_mask_is_drawn_on_its_pixels_of_the_upright_photo(page):
    corner = picture((160, 128), ("red", 20, 20, 60, 100), ("red", 20, 60, 120, 100))  # an L
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    choose(
        page, ("a.jpg", encoded(corner.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=98))
    )
    has_total(page, "1 object")
    drawn = Image.open(download(page, "Picture"))
    tinted = 0.57 * np.array([255, 0, 0]) + 0.43 * np.array(colour_of(10))
    assert drawn.size == corner.size
    for place, colour in (((40, 40), tinted), ((100, 80), tinted), ((90, 40), (0, 0, 0))):
        assert drawn.getpixel(place) == pytest.approx(tuple(colour), abs=12)


def test_a_rotated_box_and_its_keypoint_are_drawn_in_place_of_the_upright_box(browser):
    with serving({"points": True}) as server, opened(browser, server) as page:
        choose(page, ("a.png", encoded(picture((640, 512), ("red", 120, 120, 440, 440)))))
        has_total(page, "1 object")
        drawn = Image.open(download(page, "Picture"))
    for place, colour in (
        ((200, 360), colour_of(10)),
        ((280, 280), colour_of(10)),
        ((120, 430), (255, 0, 0)),
    ):
        assert drawn.getpixel(place) == pytest.approx(colour, abs=60)


def test_photos_are_dropped_pasted_and_chosen_again(page):
    page.evaluate(SEND, ["drop", list(encoded(PHOTO))])
    has_total(page, "2 objects")
    page.evaluate(SEND, ["paste", list(encoded(picture((64, 64), ("red", 8, 8, 40, 40))))])
    has_total(page, "1 object")
    page.get_by_role("button", name="drop.png").click()
    has_total(page, "2 objects")


def test_a_tiff_is_shown_though_the_browser_cannot_read_it(page):
    choose(page, ("a.tif", encoded(PHOTO, "TIFF")))
    expect(page.locator("#time")).to_contain_text("160 × 128")
    expect(page.locator("#view")).to_be_visible()


def test_the_camera_runs_until_a_frame_is_kept(page):
    page.get_by_role("button", name="Camera").click()
    for _ in range(3):
        page.wait_for_event("requestfinished")
    expect(page.locator("#time")).to_contain_text("640 × 480")
    page.get_by_role("button", name="Keep").click()
    expect(page.get_by_role("button", name="camera-1.jpg")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_role("button", name="Camera", exact=True)).to_be_visible()


def test_a_phone_fits_it_and_the_keyboard_works_it(browser, server):
    with opened(browser, server, viewport={"width": 340, "height": 700}) as page:
        with page.expect_file_chooser() as chooser:
            for key in ("Tab", "Tab", "Enter"):
                page.keyboard.press(key)
        chooser.value.set_files({"name": "long" * 30 + ".png", "mimeType": "", "buffer": encoded(PHOTO)})
        has_total(page, "2 objects")
        assert page.evaluate("document.documentElement.scrollWidth") == 340

        view, zoom = page.locator("#view"), page.locator("#zoom-fit")
        fitted, shown = zoom.text_content(), []
        for key in ("+", "ArrowLeft"):
            view.press(key)
            shown.append(view.evaluate("canvas => canvas.toDataURL()"))
        assert int(zoom.text_content()[:-1]) == pytest.approx(1.5 * int(fitted[:-1]), abs=2)
        assert shown[0] != shown[1]
        view.press("0")
        expect(zoom).to_have_text(fitted)
        page.get_by_label("Threshold").press("Home")
        has_total(page, "3 objects")
        page.get_by_role("switch", name="red").press("Space")
        has_total(page, "2 objects")


def test_a_bad_file_and_a_stopped_server_are_explained(browser):
    with serving(MODEL) as server, opened(browser, server) as page:
        choose(page, ("notes.txt", b"no picture"), ("a.png", encoded(PHOTO)))
        expect(page.get_by_role("alert")).to_contain_text("notes.txt")
        page.get_by_role("button", name="a.png").click()
        has_total(page, "2 objects")
        expect(page.get_by_role("alert")).to_be_hidden()

        server.process.kill()
        server.process.wait()
        choose(page)
        expect(page.get_by_role("alert")).to_contain_text("detr serve")
        with serving(MODEL, port=server.base_url.port):
            page.get_by_role("button", name="Try again").click()
            has_total(page, "2 objects")


def test_the_token_comes_from_the_link_or_is_asked_for(browser):
    with serving(MODEL, token="secret") as server:
        with opened(browser, server, "/#token=secret") as page:
            choose(page)
            has_total(page, "2 objects")
            assert "secret" not in page.url
        with opened(browser, server) as page:
            for token, heading in (("wrong", "needs a token"), ("secret", "is not")):
                expect(page.get_by_role("dialog")).to_contain_text(heading)
                page.fill("#token", token)
                page.keyboard.press("Enter")
            expect(page.locator("#classes span")).to_have_count(3)


def test_the_api_docs_work_without_a_network(browser, server):
    with opened(browser, server, "/docs") as page:
        page.get_by_text("/detect", exact=True).click()
        page.get_by_role("button", name="Try it out").click()
        page.set_input_files("input[type=file]", {"name": "a.png", "mimeType": "", "buffer": encoded(PHOTO)})
        with page.expect_response("**/detect*") as answer:
            page.get_by_role("button", name="Execute").click()
        assert [row["name"] for row in answer.value.json()] == NAMES[:2]
