"""Serves the page of `cof subject` on 127.0.0.1, to whoever has its address, until the subject is saved."""

import io
import json
import os
import re
import secrets
import sys
import threading
import webbrowser
from base64 import b64encode
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field, NonNegativeInt

from cof_mlflow._util.errors import CofError, ImageError, describe
from cof_mlflow._util.log import logger
from cof_mlflow.imaging.region import Mask
from cof_mlflow.report.pictures import fit
from cof_mlflow.report.rendering import render
from cof_mlflow.report.subject_editor import PAGE_SIDE, PageClick, SubjectEditor

_MOST_BYTES = 1 << 20
_YELLOW, _BLUE = (255, 221, 0, 255), (0, 190, 255, 255)
_POLICY = (
    "default-src 'none'; img-src 'self' data:; connect-src 'self'; frame-ancestors 'none'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


class _Request(BaseModel):
    clicks: list[PageClick] = Field(max_length=1_000)
    images: list[NonNegativeInt] = Field([], max_length=10_000)


def ask_for_clicks(editor: SubjectEditor, title: str, notice: str, port: int) -> list[PageClick]:
    """Waits until the user saves, and returns their clicks."""
    try:
        server = _Server(editor, title, notice, port)
    except (OSError, OverflowError) as error:
        raise CofError(f"Cannot listen on port {port} ({describe(error)}). Choose another --port.") from error
    with server:
        port = server.server_port
        address = f"http://127.0.0.1:{port}/{server.token}/"
        logger.info(f"Mark the subject on this page, and save it: {address}")
        if os.environ.get("SSH_CONNECTION"):
            logger.info(f"Over SSH, first run this on your own computer: ssh -N -L {port}:127.0.0.1:{port} THIS_HOST")
        elif sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.serve_forever(poll_interval=0.1)
    return server.saved


class _Server(ThreadingHTTPServer):
    def __init__(self, editor: SubjectEditor, title: str, notice: str, port: int) -> None:
        self.editor, self.token, self.saved = editor, secrets.token_urlsafe(24), list[PageClick]()
        self.latest = list[PageClick]()  # A page that is loaded again starts from these.
        self.page = partial(render, "subject.html", title=title, notice=notice, first=editor.varied())
        super().__init__(("127.0.0.1", port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        if (action := self._action()) == "":
            page = self.server.page(clicks=[click.model_dump() for click in self.server.latest])
            self._send(page.encode(), "text/html; charset=utf-8")
        elif action and (found := re.fullmatch(r"picture/(\d{1,6})", action)):
            try:
                self._send(_encoded(self.server.editor.picture(int(found[1])), "JPEG"), "image/jpeg")
            except (IndexError, ImageError):
                self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        if (action := self._action()) not in ("masks", "others", "save"):
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        editor = self.server.editor
        try:
            size = int(np.clip(int(self.headers.get("Content-Length", 0)), 0, _MOST_BYTES))
            request = _Request.model_validate_json(self.rfile.read(size))
            detector, answer = editor.detector(request.clicks), list[Any]([True])
            self.server.latest = request.clicks
            if action == "masks":
                answer = [_overlay(editor.mask(one, detector), editor.has_given_mask(one)) for one in request.images]
            elif action == "others":
                answer = editor.least_certain(request.clicks, request.images)
        except (ValueError, IndexError, ImageError):
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        self._send(json.dumps(answer).encode(), "application/json")
        if action == "save":
            self.server.saved = request.clicks
            self.server.shutdown()

    def log_message(self, *_: Any) -> None:
        """The address holds the token, and the terminal has no use for a line about each click."""

    def _action(self) -> str | None:
        """What follows the token in the address, or None if the token is wrong."""
        token, _, action = self.path.removeprefix("/").partition("/")
        return action if secrets.compare_digest(token.encode(), self.server.token.encode()) else None

    def _send(self, content: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        headers = {"Content-Type": kind, "Content-Length": str(len(content)), "Content-Security-Policy": _POLICY}
        for header in (headers | {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)


def _overlay(mask: Mask, is_given: bool) -> str:
    """A layer that dims the surroundings and outlines the subject, as a `data:` URI."""
    inside = fit(mask.astype(np.uint8), PAGE_SIDE)
    layer = np.zeros((*inside.shape, 4), np.uint8)
    layer[inside == 0, 3] = 130
    outlines = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.drawContours(layer, outlines, -1, _BLUE if is_given else _YELLOW, 2)
    return f"data:image/png;base64,{b64encode(_encoded(layer, 'PNG')).decode()}"


def _encoded(pixels: NDArray[np.uint8], file_format: str) -> bytes:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), file_format, quality=90, compress_level=1)
    return buffer.getvalue()
