"""The backend, against an imitation of Label Studio's file routes."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.serving.served import PHOTO, encoded, serving

UPLOAD = "/data/upload/1/a.png"
RED = {"x": 5, "y": 100 * 12 / 128, "width": 20, "height": 37.5, "rotation": 0}


def interface(*tools):
    return f'<View><Image name="picture" value="$photo"/>{"".join(tools)}</View>'


def tool(tag, labels='<Label value="Red"/>'):
    return f'<{tag} name="{tag.lower()}-tool" toName="picture">{labels}</{tag}>'


BOXES = interface(tool("RectangleLabels"))


@contextmanager
def imitation(elsewhere=""):
    """Yield its address, and the paths that it is asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.headers["Authorization"] not in ("Token legacy", "Bearer short-lived"):
                return self.answer(401)
            if "moved" in self.path:
                return self.answer(302, Location=f"{elsewhere}{UPLOAD}")
            self.answer(200, bytes(300_000) if "huge" in self.path else encoded(PHOTO))

        def do_POST(self):
            given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(200 if given == {"refresh": "a.b.c"} else 401, b'{"access": "short-lived"}')

        def answer(self, status, content=b"", **headers):
            self.send_response(status)
            for pair in headers.items():
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def backend(address, key, **model):
    return serving(model, {"LABEL_STUDIO_API_KEY": key}, label_studio=address, max_megabytes=0.2)


@pytest.fixture(scope="module")
def server():
    with (
        imitation() as (other, strayed),
        imitation(other) as (address, asked),
        backend(address, "legacy", masks=True) as client,
    ):
        client.studio, client.asked, client.other, client.strayed = address, asked, other, strayed
        yield client


def predict(server, config, *addresses):
    tasks = [{"id": 7, "data": {"photo": address}} for address in addresses or [UPLOAD]]
    return server.post("/label-studio/predict", json={"tasks": tasks, "label_config": config})


def regions(server, config):
    return predict(server, config).raise_for_status().json()["results"][0]["result"]


def test_boxes_come_with_scores_under_the_projects_labels(server):
    labels = (
        '<Label value="Red"/><Label value="Sky" alias="s" predicted_values="navy, blue"/><Label value="x"/>'
    )
    config = interface(tool("RectangleLabels", labels))
    version = server.post("/label-studio/setup", json={"schema": config}).json()["model_version"]
    (prediction,) = predict(server, config).json()["results"]
    red, blue = prediction["result"]

    assert (red["value"].pop("rectanglelabels"), blue["value"]["rectanglelabels"]) == (["Red"], ["s"])
    assert red["value"] == pytest.approx(RED) and (red["score"], blue["score"]) == (0.9, 0.3)
    assert (red["from_name"], red["to_name"]) == ("rectanglelabels-tool", "picture")
    assert (red["original_width"], red["original_height"]) == PHOTO.size
    assert prediction["score"] == pytest.approx(0.6) and prediction["model_version"] == version


def test_a_mask_becomes_a_polygon_where_the_project_has_them(server):
    (region,) = regions(server, interface(tool("RectangleLabels"), tool("PolygonLabels")))
    points = np.array(region["value"]["points"]) * PHOTO.size / 100
    assert region["type"] == "polygonlabels"
    assert [*points.min(0), *points.max(0)] == pytest.approx([8, 12, 40, 60], abs=1)


def test_a_shape_and_its_labels_may_be_two_tools(server):
    shape, label = regions(server, interface(tool("Rectangle", ""), tool("Labels")))
    assert shape["id"] == label["id"] and shape["value"] == pytest.approx(RED)
    assert [shape["from_name"], label["from_name"]] == ["rectangle-tool", "labels-tool"]
    assert label["value"]["labels"] == ["Red"]


def test_a_personal_token_is_traded_and_a_box_may_be_a_polygon(server):
    with backend(server.studio, "a.b.c") as client:
        (region,) = regions(client, interface(tool("PolygonLabels")))
    corners = np.array(region["value"]["points"]) * PHOTO.size / 100
    assert corners.round(3).tolist() == [[8, 12], [40, 12], [40, 60], [8, 60]]


@pytest.mark.parametrize(
    "config",
    [
        "<View",
        "<View/>",
        interface(tool("RectangleLabels", '<Label value="cat"/>')),
        interface(tool("Choices")),
    ],
)
def test_a_project_that_would_get_nothing_is_refused_at_setup(server, config):
    assert server.post("/label-studio/setup", json={"schema": config}).status_code == 400


def test_only_the_configured_studios_images_are_fetched(server, tmp_path):
    PHOTO.save(file := tmp_path / "a.png")
    server.post("/label-studio/setup", json={"schema": BOXES, "hostname": server.other})
    refused = [
        server.other + UPLOAD,
        server.other.removeprefix("http:") + UPLOAD,
        f"{server.studio}@{server.other.removeprefix('http://')}{UPLOAD}",
        str(file),
        file.as_uri(),
        "/api/users",
        "/data/upload/../../api/users",
        "/data/upload/%2e%2e/%2e%2e/api/users",
        None,
    ]
    failing = ["/data/upload/moved.png", "/data/upload/huge.png"]
    local = "/data/local-files/?d=a%20b.png"
    good = [UPLOAD, server.studio.replace("127.0.0.1", "localhost") + local, "s3://b/a.png"]
    server.asked.clear()
    results = predict(server, BOXES, *refused, *failing, *good).json()["results"]

    assert [bool(each) for each in results] == [False] * 11 + [True] * 3
    assert server.asked == [*failing, UPLOAD, local, "/tasks/7/resolve/?fileuri=czM6Ly9iL2EucG5n"]
    assert server.strayed == []


def test_without_an_address_nothing_is_fetched(server):
    server.asked.clear()
    with serving() as client:
        response = predict(client, BOXES, server.studio + UPLOAD)
    assert response.status_code == 400 and "--label-studio" in response.json()["detail"]
    assert server.asked == []
