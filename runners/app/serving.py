"""Starts and stops the page's server. Gradio is imported only here, once its analytics are off."""

import os
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any, Self

from ...envs.usage.errors import UsageError

HOST = "127.0.0.1"
Runs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Page:
    """A page that is being served, from a thread of this process, until it is closed."""

    def __init__(self, application: Any, listener: socket.socket) -> None:
        import uvicorn

        self.address: tuple[str, int] = listener.getsockname()
        self.url = "http://{}:{}/".format(*self.address)
        # A browser holds a stream open for as long as it shows the page, so the server does not wait for it.
        config = uvicorn.Config(application, log_level="critical", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"Page({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def wait(self) -> None:
        """Keeps a script alive until Ctrl+C."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                self._thread.join(0.5)  # on Windows, a wait with no end ignores Ctrl+C

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()


@cache
def _uploads() -> tempfile.TemporaryDirectory[str]:
    """Only its owner can read it, and it goes when the process ends. Gradio's own is shared, and stays."""
    return tempfile.TemporaryDirectory(prefix="glimpsegym-", ignore_cleanup_errors=True)


def serve(runs: Runs = (), *, port: int = 0, browser: bool = True, device: str = "auto") -> Page:
    """Serves a page to this computer alone, and returns at once: `wait()` keeps a script alive.

    `runs` are run folders of one task, or a folder of them. By default they are the demo's."""
    if not find_spec("gradio"):
        raise UsageError('the page needs Gradio: pip install "glimpsegym[app]", or in a clone ".[app]"')
    from ..demos import shipped_runs
    from .lineup import Lineup

    lineup = Lineup([runs] if isinstance(runs, str | os.PathLike) else runs or shipped_runs(), device)
    os.environ.update(
        GRADIO_ANALYTICS_ENABLED="False",
        HF_HUB_DISABLE_TELEMETRY="1",
        FASTAPI_OTEL_AUTO_CONFIGURE="false",
        GRADIO_TEMP_DIR=_uploads().name,
    )
    from .web import application

    served = application(lineup)
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"cannot listen on port {port} ({cause}): choose another --port") from None
    page = Page(served, listener)
    if browser:
        webbrowser.open(page.url)
    return page
