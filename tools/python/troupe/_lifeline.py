"""Ties a process group to the life of another process."""

import fcntl
import os
import signal


def die_with(read_end: int) -> None:
    """Has the kernel kill this process's group when the pipe's other end closes.

    Unlike a thread or a handler, that works while C code holds the interpreter, and it takes along
    whatever the process has started.
    """
    os.set_inheritable(read_end, False)
    fcntl.fcntl(read_end, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    try:
        os.read(read_end, 1)
    except BlockingIOError:
        return
    os._exit(1)  # It had closed already.
