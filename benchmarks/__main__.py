"""Print the table of ratios: ``python -m benchmarks [module ...]``."""

import importlib
import os
import pkgutil
import sys

# Every job runs on one core. The libraries read these settings when they are first imported.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

found = {module.name for module in pkgutil.iter_modules([os.path.dirname(__file__)])}
print("| Job | Peer | Peer's figure | Ours | Ratio | Agreement |\n|---|---|---|---|---|---|")
for name in sys.argv[1:] or sorted(found - {"__main__", "measure", "waits"}):
    for line in importlib.import_module(f"benchmarks.{name}").run():
        print(line, flush=True)
