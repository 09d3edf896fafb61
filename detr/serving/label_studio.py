"""An ML backend for Label Studio, which sends its tasks here and gets pre-labels."""

import base64
import re
import time
from functools import partial
from typing import Any

import httpx
from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from detr.data.writing.label_studio import Interface, prediction
from detr.errors import InputError, RunError, first_line, some_of
from detr.io.events import log
from detr.serving.guard import is_loopback
from detr.serving.limits import Limits
from detr.serving.worker import Worker
from detr.structures.detections import Detections
from detr.structures.split import Annotations

KEY_VARIABLE = "LABEL_STUDIO_API_KEY"
_IMAGE_PATHS = re.compile(
    r"/(data/upload/[^\\]+|data/local-files/|storage-data/uploaded/|tasks/\d+/(resolve|presign)/)"
)
_SECONDS_FOR_ALL = 50  # half of what Label Studio waits for an answer


class Studio:
    """The one server from which images are fetched. Redirects and proxies are not followed."""

    def __init__(self, address: str, key: str | None, limits: Limits) -> None:
        if not re.fullmatch(r"https?://(\[[\w:]+\]|[\w.-]+)(:\d{1,5})?(/[\w./~-]*)?", address):
            raise InputError(f"--label-studio is {address}. Give its address, such as http://localhost:8080.")
        if not key or not re.fullmatch(r"[\w.-]+", key.strip(), re.ASCII):
            raise InputError(
                f"Label Studio shows its images only to its users. Set the variable {KEY_VARIABLE} to the "
                "token from its Account & Settings."
            )
        self._base, self._key, self._limits = httpx.URL(address.rstrip("/") + "/"), key.strip(), limits
        self._client = httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(), timeout=30)

    async def image(self, address: str, task: int) -> bytes:
        try:
            url, content = self._url(address, task), bytearray()
            async with self._client.stream("GET", url, headers=await self._credentials()) as response:
                response.raise_for_status()
                async for chunk in response.aiter_bytes():
                    content += chunk
                    self._limits.check_bytes(len(content))
            return bytes(content)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise RunError(
                f"Label Studio did not give the image ({first_line(error)}). Check --label-studio and {KEY_VARIABLE}."
            ) from error

    def _url(self, address: str, task: int) -> httpx.URL:
        """Only its path and query are taken from the task."""
        named, own = httpx.URL(address), self._base
        if named.scheme in ("s3", "gs", "azure-blob"):  # a storage, which Label Studio reads for us
            file = base64.urlsafe_b64encode(address.encode()).decode()
            return own.join(f"tasks/{task}/resolve/").copy_set_param("fileuri", file)
        same_host = named.host == own.host or (is_loopback(named.host) and is_loopback(own.host))
        prefix = own.path.rstrip("/")
        path = named.path.removeprefix(prefix) if named.path.startswith(own.path) else named.path
        is_ours = not (named.scheme or named.host) or (same_host and named.port == own.port)
        if not is_ours or not _IMAGE_PATHS.fullmatch(path) or ".." in path.split("/"):
            raise InputError(
                f"{address[:200]} is no image of the Label Studio at {own}, and nothing else is fetched. "
                "Upload the images there, or add their folder as a storage."
            )
        raw = named.raw_path if path != named.path else prefix.encode() + named.raw_path
        return own.copy_with(raw_path=raw)

    async def _credentials(self) -> dict[str, str]:
        # A personal token is a JWT, to be traded for a short-lived one. A legacy token is sent as it is.
        if self._key.count(".") != 2:
            return {"Authorization": f"Token {self._key}"}
        response = await self._client.post(self._base.join("api/token/refresh/"), json={"refresh": self._key})
        return {"Authorization": f"Bearer {response.raise_for_status().json()['access']}"}


class Setup(BaseModel):
    label_config: str = Field(alias="schema")


class Task(BaseModel):
    id: int = 0
    data: dict[str, Any]


class Tasks(BaseModel):
    tasks: list[Task]
    label_config: str


def backend(worker: Worker, studio: Studio | None, version: str) -> APIRouter:
    """Label Studio shows only the status of an error, so its reason is logged here."""
    router, classes = APIRouter(prefix="/label-studio", tags=["Label Studio"]), worker.settings.classes
    told: set[str] = set()

    def interface_of(config: str) -> Interface:
        try:
            if studio is None:
                raise InputError(
                    "To fetch a task's image, this server must be started with --label-studio URL."
                )
            return Interface.parse(config, classes)
        except InputError as error:
            log.warning("%s", error)
            raise

    @router.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "UP"}

    @router.post("/setup")
    async def setup(project: Setup) -> dict[str, str]:
        """Checks that the project has labels for the model's classes."""
        tools = interface_of(project.label_config).tools
        if left_out := [name for name, own in zip(classes.names, tools, strict=True) if name and not own]:
            if not told.issuperset(left_out):  # this is called before every prediction
                log.warning(
                    "Label Studio's project has no label for %s, which is left out.", some_of(left_out)
                )
            told.update(left_out)
        return {"model_version": version}

    @router.post("/predict")
    async def predict(asked: Tasks) -> dict[str, Any]:
        """A prediction for each task, or an empty list for one whose image cannot be had."""
        interface, started = interface_of(asked.label_config), time.monotonic()
        results: list[Any] = []
        for task in asked.tasks:
            try:
                results.append(await for_task(task, interface) | {"model_version": version})
            except (InputError, RunError, HTTPException) as error:
                log.warning(
                    "Task %d gets no prediction. %s", task.id, reason := getattr(error, "detail", error)
                )
                if len(asked.tasks) == 1:
                    raise HTTPException(400, str(reason)) from error
                results.append([])
            # Given one result for many tasks, Label Studio asks for each by itself.
            if (time.monotonic() - started) * len(asked.tasks) / len(results) > _SECONDS_FOR_ALL:
                return {"results": results[:1]}
        return {"results": results}

    async def for_task(task: Task, interface: Interface) -> dict[str, Any]:
        # An image that was uploaded before the interface was set lies under the second name.
        address = task.data.get(interface.field, task.data.get("$undefined$"))
        if studio is None or not isinstance(address, str):
            raise InputError(
                f"Its data has no address under {interface.field}, where the interface looks for one."
            )
        return await worker.detect(await studio.image(address, task.id), partial(_prediction, interface))

    return router


def _prediction(interface: Interface, pages: list[Detections], seconds: float) -> dict[str, Any]:
    return prediction(interface, Annotations.of_detections(pages[0]), pages[0].size)
