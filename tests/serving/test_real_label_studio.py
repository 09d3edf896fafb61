"""Round trips through Label Studio from PyPI. LABEL_STUDIO may name its program; otherwise it is installed."""

import json
import os
import socket
import subprocess
import venv
from contextlib import suppress

import httpx
import numpy as np
import pytest

import detr
from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.inference.predictor import Predictor
from detr.tasks import SHAPE_TASKS
from tests.inference.blocks import picture
from tests.serving.served import BLOCKS, PHOTO, Held, encoded, serving, until

pytestmark = pytest.mark.slow
LEGACY = "0123456789abcdef"


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("label_studio")
    if not (program := os.environ.get("LABEL_STUDIO")):
        venv.create(folder / "environment", with_pip=True)
        scripts = folder / "environment" / ("Scripts" if os.name == "nt" else "bin")
        subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", "label-studio"], check=True)
        program = scripts / "label-studio"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        # Or it would connect to no backend on this machine.
        **dict.fromkeys(["ML_BLOCK_LOCAL_IP", "SSRF_PROTECTION_ENABLED"], "false"),
        "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED": "true",
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT": str(folder / "labelled"),
        # So that it calls nobody.
        **dict.fromkeys(["COLLECT_ANALYTICS", "LATEST_VERSION_CHECK"], "false"),
        **dict.fromkeys(["SENTRY_DSN", "FRONTEND_SENTRY_DSN"], ""),
    }
    words = f"start --no-browser --internal-host 127.0.0.1 --port {port} --enable-legacy-api-token"
    words += f" --username me@example.test --password a-long-password --user-token {LEGACY}"
    process = subprocess.Popen([program, *words.split(), "--data-dir", folder], env=os.environ | environment)
    headers = {"Authorization": f"Token {LEGACY}"}
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False
        ) as client:

            def is_up():
                assert process.poll() is None
                with suppress(httpx.TransportError):
                    return client.get("/api/projects/").is_success

            until(is_up, 600)
            client.folder = folder / "labelled"
            yield client
    finally:
        process.kill()
        process.wait()


def call(studio, method, path, **options):
    response = studio.request(method, path, **options)
    assert response.is_success, response.text
    return response.json()


def submitted(studio, project):
    """Accepts each task's prediction, as pressing Submit does, and gives the project's export."""
    for task in call(studio, "GET", f"/api/tasks/?project={project}")["tasks"]:
        (prediction,) = call(studio, "GET", f"/api/tasks/{task['id']}/")["predictions"]
        assert [region["score"] for region in prediction["result"]] == [0.9, 0.6, 0.3]
        assert prediction["score"] == pytest.approx(0.6)
        call(studio, "POST", f"/api/tasks/{task['id']}/annotations/", json={"result": prediction["result"]})
    return call(studio, "GET", f"/api/projects/{project}/export?exportType=JSON")


def has_the_blocks(folder, names, masks):
    detr.check_data(folder)
    dataset = open_dataset(DataConfig(root=str(folder)), tasks=SHAPE_TASKS)
    split = dataset.whole(next(iter(dataset.splits)))
    assert [split.classes.names[label] for label in split.labels] == names * 2
    boxes = [(x1, y1, x2 - x1, y2 - y1) for _, x1, y1, x2, y2 in BLOCKS] * 2
    assert split.boxes == pytest.approx(np.array(boxes), abs=1 if masks else 0.01)
    assert split.labelled("masks").tolist() == [masks] * 6


@pytest.mark.parametrize("masks", [False, True])
def test_connect_predict_submit_export_and_read(studio, tmp_path, masks):
    tag = "PolygonLabels" if masks else "RectangleLabels"
    labels = '<Label value="Red"/><Label value="Grass" predicted_values="lime"/><Label value="blue"/>'
    config = f'<View><Image name="i" value="$image"/><{tag} name="t" toName="i">{labels}</{tag}></View>'
    project = call(studio, "POST", "/api/projects/", json={"title": tag, "label_config": config})["id"]
    for name in ("one.png", "two.png"):
        call(studio, "POST", f"/api/projects/{project}/import", files={name: (name, encoded(PHOTO))})

    key = call(studio, "POST", "/api/token/")["token"] if masks else LEGACY
    options = {"label_studio": str(studio.base_url), "token": "secret"}
    with serving({"masks": masks}, {"LABEL_STUDIO_API_KEY": key}, **options) as server:
        login = {"auth_method": "BASIC_AUTH", "basic_auth_user": "any", "basic_auth_pass": "secret"}
        connection = {"project": project, "title": "detr", "url": f"{server.base_url}/label-studio"}
        assert call(studio, "POST", "/api/ml/", json=connection | login)["state"] == "CO"
        everything = {"selectedItems": {"all": True, "excluded": []}}
        call(
            studio,
            "POST",
            f"/api/dm/actions?id=retrieve_tasks_predictions&project={project}",
            json=everything,
        )
        export = submitted(studio, project)

    (tmp_path / "export.json").write_text(json.dumps(export), encoding="utf-8")
    for task in export:
        address = task["data"]["image"]
        (tmp_path / address.rpartition("/")[2]).write_bytes(studio.get(address).content)
    has_the_blocks(tmp_path, ["Red", "Grass", "blue"], masks)


def test_what_detr_label_writes_is_imported_as_the_manual_says(studio, tmp_path):
    for name in ("one.png", "café & #2.png"):
        PHOTO.save(tmp_path / name)
    folder = detr.label(Predictor(Held(None, masks=True)), tmp_path, studio.folder, format="label_studio")
    config = (folder / "label_config.xml").read_text(encoding="utf-8")
    project = call(studio, "POST", "/api/projects/", json={"title": "labelled", "label_config": config})["id"]
    call(
        studio, "POST", "/api/storages/localfiles/", json={"project": project, "path": str(folder / "images")}
    )
    tasks = {"tasks.json": ("tasks.json", (folder / "tasks.json").read_bytes())}
    assert call(studio, "POST", f"/api/projects/{project}/import", files=tasks)["prediction_count"] == 2
    # The editor shows the predictions of this version alone.
    assert call(studio, "GET", f"/api/projects/{project}/")["model_version"] in ("", None, "relation-detr")

    export = submitted(studio, project)
    assert [studio.get(task["data"]["image"]).content for task in export] == [encoded(PHOTO)] * 2
    (folder / "tasks.json").write_text(json.dumps(export), encoding="utf-8")
    has_the_blocks(folder, ["red", "lime", "blue"], True)


def test_rotated_boxes_and_keypoints_come_back_from_it(studio, tmp_path):
    picture((128, 128), ("red", 20, 20, 100, 100)).save(photo := tmp_path / "photo.png")
    finder = Predictor(Held(None, points=True))
    written = detr.label(finder, photo, tmp_path / "out", format="label_studio")
    config = (written / "label_config.xml").read_text(encoding="utf-8")
    project = call(studio, "POST", "/api/projects/", json={"title": "points", "label_config": config})["id"]
    call(
        studio,
        "POST",
        f"/api/projects/{project}/import",
        json=json.loads((written / "tasks.json").read_bytes()),
    )
    (task,) = call(studio, "GET", f"/api/tasks/?project={project}")["tasks"]
    (prediction,) = call(studio, "GET", f"/api/tasks/{task['id']}/")["predictions"]
    call(studio, "POST", f"/api/tasks/{task['id']}/annotations/", json={"result": prediction["result"]})
    exported = call(studio, "GET", f"/api/projects/{project}/export?exportType=JSON")
    (written / "tasks.json").write_text(json.dumps(exported), encoding="utf-8")

    objects = open_dataset(DataConfig(root=str(written)), tasks=SHAPE_TASKS).splits["train"].annotations
    assert objects.corners == pytest.approx(finder.predict(photo).corners, abs=0.01)
    assert objects.by_task["keypoints"].lists() == [pytest.approx([60, 60, 2])]
