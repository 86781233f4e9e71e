"""Times XProf's conversion of a capture, leaving out its import. Usage: convert.py FILE

Prints the seconds that it took, and the process's peak in megabytes.
"""

import resource
import shutil
import sys
import tempfile
import time

from xprof.convert import raw_to_tool_data

with tempfile.TemporaryDirectory() as folder:  # XProf caches its results beside the file.
    copy = shutil.copy(sys.argv[1], folder)
    started = time.perf_counter()
    table, _ = raw_to_tool_data.xspace_to_tool_data([copy], "framework_op_stats", {})
    seconds = time.perf_counter() - started
if not table:
    sys.exit("XProf could not convert the capture.")
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
