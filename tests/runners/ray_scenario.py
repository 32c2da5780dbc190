"""Starts a Ray cluster, runs a `glimpsegym` command on it, and kills a worker that is training.

Run it through test_studies.py only, which seals it into a network namespace.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

assert [name for _, name in socket.if_nameindex() if name not in ("sit0", "tunl0")] == ["lo"], "not sealed"

with tempfile.TemporaryDirectory(prefix="ray") as elsewhere:
    # The cluster has a working folder and a data cache of its own, as another machine would.
    own = os.environ | {"GLIMPSEGYM_DATA": f"{elsewhere}/data", "TMPDIR": elsewhere}
    start = [
        "start",
        "--head",
        "--node-ip-address=127.0.0.1",
        "--port=6390",
        "--num-cpus=2",
        "--include-dashboard=false",
        "--object-store-memory=200000000",
    ]
    subprocess.run(
        [Path(sys.executable).with_name("ray"), *start],
        env=own,
        cwd=elsewhere,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    command = [Path(sys.executable).with_name("glimpsegym"), *sys.argv[1:], "--ray", "127.0.0.1:6390"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": elsewhere}) as driver:
        while driver.poll() is None and not (events := list(Path(elsewhere).glob("tmp*/events/events.*"))):
            time.sleep(0.05)
        os.kill(int(events[0].name.split(".")[-2]), signal.SIGKILL)  # TensorBoard names its files by process
        print("killed a worker", flush=True)
    sys.stdout.flush()
    os._exit(driver.returncode)  # the namespace's end takes the cluster with it
