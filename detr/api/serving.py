"""`detr.serve`."""

import os
import re
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from detr.api.inference import loaded
from detr.errors import InputError
from detr.inference.predictor import Predictor
from detr.io.events import log
from detr.runtime.processes import handling_stop_signals
from detr.structures.identity import hash_of
from detr.structures.settings import Threshold

_TOKEN_VARIABLE = "DETR_TOKEN"


def serve(
    model: str | Path | Predictor,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    label_studio: str | None = None,
    queue: int = 64,
    max_megabytes: float = 64,
    max_megapixels: float = 64,
    threshold: Threshold = None,
    nms: float | None = None,
    tile: int | None = None,
    batch_size: int | None = None,
    **loading: Any,
) -> None:
    """Answer requests over HTTP until Ctrl-C, and then finish those that are waiting.

    token: what clients must send. By default the variable DETR_TOKEN; or else none on loopback, and a new one beyond.
    label_studio: the address of the Label Studio from which images may be fetched.
    queue: how many requests may wait. Further ones get 503.
    The others are as for `Predictor.predict`, where a request names none, and `loading` as for `load`.
    """
    if not all(map(find_spec, ("fastapi_offline", "httpx", "python_multipart", "uvicorn"))):
        raise InputError('Serving takes: pip install "relation-detr[serve]"')
    import uvicorn

    from detr.serving.app import make_app
    from detr.serving.guard import Guard, is_loopback
    from detr.serving.label_studio import KEY_VARIABLE, Studio, backend
    from detr.serving.limits import Limits
    from detr.serving.worker import Worker

    limits = Limits(megabytes=max_megabytes, megapixels=max_megapixels, queue=queue)
    studio = Studio(label_studio, os.environ.get(KEY_VARIABLE), limits) if label_studio else None
    token = token or os.environ.get(_TOKEN_VARIABLE)
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InputError("The token must fit into a header. Give one of ASCII letters, digits and signs.")
    with _listening(host, port) as listener:
        predictor = loaded(model, **loading)
        worker = Worker(predictor, limits, batch_size, {"threshold": threshold, "nms": nms, "tile": tile})
        app = make_app(worker, name := _name_of(predictor.file))
        app.include_router(backend(worker, studio, f"{name} {_digest(predictor.file, worker.settings)}"))
        address, port = listener.getsockname()[:2]
        made = None if token or is_loopback(address) else secrets.token_urlsafe(24)
        guard = Guard(app, is_loopback(address), token or made, limits)
        server = uvicorn.Server(
            uvicorn.Config(
                guard, interface="asgi3", log_config=None, access_log=False, lifespan="off", ws="none"
            )
        )
        with handling_stop_signals(server.handle_exit), ThreadPoolExecutor(1) as thread:
            answering = thread.submit(server.run, [listener])
            try:
                _announce(name, address, port, made)
                worker.work(answering.done)
            finally:
                server.should_exit = server.force_exit = True
            answering.result()


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise InputError(
            f"Cannot listen on port {port} of {host} ({reason}). Name another --port or --host."
        ) from None
    # asyncio sets it only on sockets of its own making. Without it, each answer waits 40 ms for its second packet.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _name_of(file: Path | None) -> str:
    if file is None:
        return "model"
    name = f"{file.absolute().parent.name}/{file.name}" if file.stem in ("best", "last") else file.name
    return name.encode(errors="replace").decode()


def _digest(file: Path | None, settings: object) -> str:
    """Label Studio asks again for a task's prediction only when the model's version has changed."""
    stamp = file.stat().st_mtime_ns if file else secrets.token_hex()
    return f"{hash_of((stamp, settings)):016x}"[:8]


def _announce(name: str, address: str, port: int, token: str | None) -> None:
    host = f"[{address}]" if ":" in address else address
    site = f"http://{socket.gethostname() if address in ('0.0.0.0', '::') else host}:{port}"
    if token:  # as a warning, since Python shows those by default
        log.warning("Other machines can reach this server, so it needs the token %s", token)
    # A fragment is not sent, and so is in no proxy's log.
    log.info("Serving %s at %s/%s", name, site, f"#token={token}" if token else "")
    log.info("The API is described at %s/docs. Ctrl-C stops.", site)
