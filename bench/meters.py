"""CPU time and memory, by component. A component is a name and a list of processes."""

import re
from contextlib import suppress
from pathlib import Path

import psutil


class CpuMeter:
    """Measures each component's CPU time since the meter was made."""

    def __init__(self, components):
        self._components = components
        self._start = cpu_seconds(components)

    def seconds(self):
        now = cpu_seconds(self._components)
        return {name: spent - self._start[name] for name, spent in now.items()}

    def microseconds_each(self, count):
        return {name: spent * 1e6 / count for name, spent in self.seconds().items()}


def cpu_seconds(components):
    """A process's children count with it, unless they are a component themselves."""
    named = {process for roots in components.values() for process in roots}
    return {
        name: sum(_cpu_of_tree(root, named) for root in roots) for name, roots in components.items()
    }


def _cpu_of_tree(root, others):
    total = sum(root.cpu_times()[:4])  # User and system: its own, and its ended children's.
    for child in set(root.children()) - others:
        with suppress(psutil.NoSuchProcess):
            total += _cpu_of_tree(child, others)
    return total


def peak_rss_mb(pid):
    """The kernel's own high-water mark, which sampling could miss. Zero once it has ended."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(peak[1]) / 1024
    return 0
