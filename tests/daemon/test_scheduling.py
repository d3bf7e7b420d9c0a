import os
import subprocess
import sys

import psutil

from cdi_daemon.protocol import Detections
from tests.support.live import bench_alone, exact_scenes

ASK_FOR_REAL_TIME = "import os; os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(5))"


def test_the_loop_gets_its_core_and_priority_and_workers_do_not():
    """Where this user may not have real-time priority, the daemon says how to allow it."""
    is_permitted = subprocess.run([sys.executable, "-c", ASK_FOR_REAL_TIME], capture_output=True).returncode == 0
    scenes, cores = exact_scenes(), os.sched_getaffinity(0)
    with (
        bench_alone(scenes.instrument, scenes.render) as (served, options),
        served.daemon(*options, "--core", max(cores), "--realtime-priority", 5, stderr=subprocess.PIPE) as daemon,
    ):
        if not is_permitted:
            assert daemon.wait(300) == 2 and b"ulimit -r" in daemon.stderr.read()
            return
        served.take(Detections, 5)
        assert os.sched_getscheduler(daemon.pid) == os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
        threads = psutil.Process(daemon.pid).threads()
        assert all(os.sched_getaffinity(thread.id) == {max(cores)} for thread in threads)
        worker = served.ask("status").workers["calibration"].pid
        assert os.sched_getparam(worker).sched_priority == 0
        assert os.sched_getaffinity(worker) == (cores - {max(cores)} or cores)
