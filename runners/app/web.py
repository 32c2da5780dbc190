"""The page as a web application, with all of Gradio shut off that the page does not use.

Gradio's `launch` is not used, as environment variables can make it share the page or listen on every address.
"""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path

import gradio as gr
from fastapi import FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from gradio.themes import Base

from .layout import MOST_MEGABYTES, layout
from .lineup import Lineup

# Gradio's other routes serve files, or fetch from other hosts. Our pictures travel inside the answers.
_ROUTES = re.compile(
    r"/(|config|theme\.css|manifest\.json|favicon\.ico|(assets|static|svelte)/.+"
    r"|gradio_api/(info|upload|upload_progress|queue/join|queue/data|heartbeat/\w+))"
)
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'"  # a browser loads from no other host


async def _guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    if not _ROUTES.fullmatch(request.scope["path"]):
        return Response(status_code=404)
    if request.headers.get("origin") not in (None, f"http://{request.headers['host']}"):
        return Response(status_code=403)  # another site's page, open in the same browser
    response = await proceed(request)
    response.headers["Content-Security-Policy"] = _POLICY
    return response


def application(lineup: Lineup) -> FastAPI:
    outer = FastAPI(openapi_url=None)
    outer.middleware("http")(_guard)
    outer.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return gr.mount_gradio_app(
        outer,
        layout(lineup),
        "/",
        root_path="",
        theme=Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
        css=(Path(__file__).parent / "page.css").read_text(encoding="utf-8"),
        max_file_size=f"{MOST_MEGABYTES}mb",
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
    )
