import os

from believer.command import collect_garbage_rarely

collect_garbage_rarely()  # As the commands do.
# The tests run side by side, and threads that spin for each other would take their cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
