"""A local worker: takes errands on stdin, reports on stdout, and ends when its parent stops listening."""

import _thread
import gc
import importlib
import json
import os
import pickle
import signal
import sys
import threading
import time
import traceback

from ...envs.usage.collecting import seldom_collecting
from ...envs.usage.errors import UsageError

_PULSE = 0.2  # seconds


def main() -> None:
    errands, channel, turn = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w"), threading.Lock()
    # Whatever a plug-in reads or prints stays out of those two.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def send(**message: object) -> bool:
        try:
            with turn:
                print(json.dumps(message), file=channel, flush=True)
        except OSError:
            return False
        return True

    def end_with_parent() -> None:
        # It writes rather than reads: on Windows, a thread that waits on stdin can hang a library's loading.
        while send():
            time.sleep(_PULSE)
        _thread.interrupt_main()  # the trainer saves a checkpoint
        time.sleep(10)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background parent passes it on as ignored
    try:
        threading.Thread(target=end_with_parent, daemon=True).start()
        with seldom_collecting():
            importlib.import_module(".jobs", __package__)  # with torch, while the parent plans
            gc.freeze()  # or each collection takes half a second to walk the libraries' objects
            while errands.peek(1):
                result = pickle.loads(pickle.load(errands))(lambda status: send(status=status))
                gc.collect()  # a finished run's networks refer to each other
                gc.freeze()
                if not send(result=result):
                    break
    except KeyboardInterrupt:
        pass
    except UsageError as error:
        send(failure=str(error))
    except BaseException:
        send(failure=traceback.format_exc(limit=-3).strip())
    finally:
        os._exit(0)  # at once: torch takes a second to shut down


if __name__ == "__main__":
    main()
