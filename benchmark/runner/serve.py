"""The entry point of a worker process, which runs the calls that arrive on its pipe and replies to each."""

import faulthandler
import gc
import os
import pickle
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path


def serve_calls(descriptor: int) -> None:
    """Run the calls that arrive on the pipe with the file `descriptor`, until it is closed."""
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    gc.set_threshold(10_000)  # by default, a fifth of the time of importing torch goes to searching for cycles
    with suppress(OSError):  # when memory runs out, Linux should kill a worker and not the run
        Path("/proc/self/oom_score_adj").write_text("1000")
    pipe, worker_pid = Connection(descriptor), os.getpid()
    sys.path[:] = [*pipe.recv(), *sys.path]

    from ctbench.contracts.errors import describe_exception

    while True:
        call = pipe.recv_bytes()
        try:
            reply = ("returned", pickle.loads(call)(lambda *allowance: pipe.send(("started", allowance))))
        except BaseException as error:
            reply = ("raised", describe_exception(error))
        if os.getpid() != worker_pid:  # a plugin's forked child must not answer for its parent
            os._exit(0)
        pipe.send(reply)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve_calls(int(sys.argv[1]))
