"""Helper processes that leave Ctrl-C to the driver, and do not outlive it, even if it is killed."""

import faulthandler
import os
import signal
import threading
import time
from typing import Any

import loky
import psutil


def start_process(quiet: bool = False, **options: Any) -> loky.ProcessPoolExecutor:
    """One process, with loky's options. loky does not import the main script again, so that needs no guard."""
    return loky.ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(), quiet), **options)


def _serve(driver: int, quiet: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if quiet:
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    def watch() -> None:
        try:
            parent = psutil.Process(driver)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
