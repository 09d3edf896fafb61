"""The routes."""

import io
import mimetypes
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import ClientDisconnect

from detr import __version__
from detr.errors import InputError, RunError
from detr.inference.selection import least_scores, wanted
from detr.media.drawing import colour_of
from detr.media.styles import Style
from detr.serving.guard import STATIC
from detr.serving.worker import Worker
from detr.structures.detections import Detections
from detr.structures.settings import parse_thresholds

_PAGE = Path(__file__).parent / "page"
_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
_FILE = {"type": "string", "format": "binary"}
_BODY = {
    "multipart/form-data": {
        "schema": {"type": "object", "properties": {"image": _FILE}, "required": ["image"]}
    },
    "application/octet-stream": {"schema": _FILE},
}


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    threshold: list[str] = Field([], description="The least score: 0.4 for all classes, or NAME=0.4 for one.")
    classes: list[str] = Field([], description="Keep only these classes.")
    nms: float | None = Field(None, description="Drop a box that overlaps a better one of its class by more.")
    tile: int | None = Field(None, lt=2**31, description="Look at tiles of this many pixels; 0 is none.")
    format: Literal["json", "jpeg", "png"] = Field("json", description="The rows, or the drawn picture.")
    style: Style = Field("boxes", description="How objects are drawn; blur hides them.")
    captions: bool = Field(True, description="Draw names and scores.")
    legend: bool = Field(True, description="Draw the counts.")


class Row(BaseModel):
    """A detection. A model with further shapes adds their keys, such as `segmentation`."""

    model_config = ConfigDict(extra="allow")

    file: str | None = Field(None, description="The file's name, if it came in a form.")
    frame: int | None = Field(None, description="The page from 0, if the file has several.")
    category_id: int
    name: str
    score: float
    bbox: list[float] = Field(description="x, y, width and height, in the pixels of the upright picture.")


def make_app(worker: Worker, name: str) -> FastAPI:
    app = FastAPIOffline(
        title="relation-detr",
        version=__version__,
        redoc_url=None,
        static_url=f"{STATIC}docs",
        swagger_ui_parameters={"validatorUrl": None},  # or it would send our address to swagger.io
    )
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise
    mimetypes.add_type("text/css", ".css")
    app.mount(f"{STATIC}page", StaticFiles(directory=_PAGE))
    for error in (InputError, RunError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error, _explain)
    token = [Depends(HTTPBearer(auto_error=False))]  # the guard checks it; this gives /docs a field for it

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _POLICY})

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers even when the queue is full."""
        return {"status": "ok"}

    @app.get("/model", dependencies=token)
    async def model() -> dict[str, Any]:
        """Its name, and its classes with their thresholds and colours."""
        classes = worker.settings.classes
        ids = dict(zip(classes.names, classes.ids, strict=True))
        return {
            "name": name,
            "classes": [
                {"category_id": ids[own], "name": own, "threshold": least, "colour": colour_of(ids[own])}
                for own, least in wanted(classes, least_scores(worker.settings)).items()
            ],
        }

    @app.post(
        "/detect",
        dependencies=token,
        openapi_extra={"requestBody": {"required": True, "content": _BODY}},
        responses={
            200: {"model": list[Row], "content": {"image/jpeg": {}, "image/png": {}}},
            400: {"description": "The picture is broken, or an option is wrong. `detail` says why."},
            413: {"description": "The picture has too many bytes, pixels or tiles."},
            503: {"description": "The queue is full."},
            "4XX": {"description": "The token is missing, or the host or origin is foreign."},
        },
    )
    async def detect(request: Request, options: Annotated[Options, Query()]) -> Response:
        """Find the objects on a picture, which is the body or the form field `image`."""
        threshold = parse_thresholds(options.threshold)
        content, file = await _upload(request)
        return await worker.detect(
            content,
            partial(_response, options, file),
            threshold=threshold,
            classes=options.classes or None,
            nms=options.nms,
            tile=options.tile,
        )

    return app


async def _upload(request: Request) -> tuple[bytes, str | None]:
    """The picture, and any name that it has."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await request.body(), None
    async with request.form() as form:
        files = form.getlist("image")
        if len(files) != 1 or isinstance(files[0], str):
            raise HTTPException(
                400, "The form needs one file in the field image, as in: curl -F image=@photo.jpg"
            )
        return await files[0].read(), files[0].filename


def _response(options: Options, file: str | None, pages: list[Detections], seconds: float) -> Response:
    headers = {"Server-Timing": f"model;dur={1000 * seconds:.1f}", "Cache-Control": "no-store"}
    if options.format == "json":
        rows = []
        for found in pages:
            origin = {
                key: value for key, value in (("file", file), ("frame", found.frame)) if value is not None
            }
            rows += [origin | row for row in found.to_list()]
        return JSONResponse(rows, headers=headers)
    drawn = pages[0].draw(captions=options.captions, legend=options.legend, style=options.style)
    drawn.save(encoded := io.BytesIO(), options.format, quality=92, subsampling=0, compress_level=3)
    return Response(encoded.getvalue(), media_type=f"image/{options.format}", headers=headers)


async def _explain(_: Request, error: Exception) -> JSONResponse:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}. /docs lists what this server takes."
    return JSONResponse({"detail": detail}, 500 if isinstance(error, RunError) else 400)
