"""A local worker: takes one job on stdin, reports on stdout, and ends when its parent's pipe closes."""

import _thread
import contextlib
import json
import os
import pickle
import signal
import sys
import threading
import time
import traceback


def _end_with_parent() -> None:
    os.read(0, 1)
    _thread.interrupt_main()  # the trainer saves a checkpoint
    time.sleep(10)
    os._exit(1)


def main() -> None:
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a plug-in prints stays out of the channel
    sys.stdout = sys.stderr

    def send(**message: object) -> None:
        with contextlib.suppress(OSError):
            print(json.dumps(message), file=channel, flush=True)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background parent passes it on as ignored
    try:
        job, device = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        send(failure=job.carry_out(device, lambda status: send(status=status)))
    except KeyboardInterrupt:
        pass
    except BaseException:
        send(failure=traceback.format_exc(limit=-3).strip())
    finally:
        os._exit(0)  # at once: torch takes a second to shut down


if __name__ == "__main__":
    main()
