"""A Jupyter Server extension with one job: it turns a saved trace into what the viewer shows.

The browser sends the file's content, so this reads none of the user's files.
"""

import asyncio
import tempfile
from pathlib import Path
from typing import Any

from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado.web import authenticated

from ._model import TraceFileError
from ._model.files import read_trace
from ._render.payload import payload
from ._render.payload.document import Documents


def _payload_of(content: bytes) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace")
        path.write_bytes(content)
        try:
            return payload(Documents(read_trace(path)), None, None)
        except TraceFileError as error:
            return {"error": str(error).replace(str(path), "this file")}


class _ViewHandler(APIHandler):
    @authenticated
    async def post(self) -> None:
        await self.finish(await asyncio.to_thread(_payload_of, self.request.body))


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    route = url_path_join(server.base_url, "autograd-magic", "view")
    server.web_app.add_handlers(".*$", [(route, _ViewHandler)])
