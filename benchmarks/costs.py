"""What a piece of work costs, in this process or as a command."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def measured():
    """Gives a row, which has the seconds and the largest resident size once the block is over."""
    row, over, process = {}, threading.Event(), psutil.Process()
    sizes = [process.memory_info().rss]

    def watch():
        while not over.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    yield row
    over.set()
    row |= {"seconds": time.perf_counter() - started, "peak GB": max(sizes) / 1e9}


def run_module(arguments):
    started, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([sys.executable, "-m", *arguments], **quiet) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
    assert process.returncode == 0, arguments
    return {"seconds": time.perf_counter() - started, "peak GB": peak / 1e9}
