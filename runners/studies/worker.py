"""A local worker: takes one job on stdin, reports on stdout, and ends when its parent stops listening."""

import _thread
import json
import os
import pickle
import signal
import sys
import threading
import time
import traceback

_PULSE = 0.2  # seconds


def main() -> None:
    channel, turn = os.fdopen(os.dup(1), "w"), threading.Lock()
    os.dup2(2, 1)  # whatever a plug-in prints stays out of the channel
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
        parcel = sys.stdin.buffer.read()
        threading.Thread(target=end_with_parent, daemon=True).start()
        job, device = pickle.loads(parcel)
        send(failure=job.carry_out(device, lambda status: send(status=status)))
    except KeyboardInterrupt:
        pass
    except BaseException:
        send(failure=traceback.format_exc(limit=-3).strip())
    finally:
        os._exit(0)  # at once: torch takes a second to shut down


if __name__ == "__main__":
    main()
