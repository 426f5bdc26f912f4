"""Spreads bounded, sandboxed jobs over Dask workers. Cancelling a job stops its whole tree."""

import tempfile
import threading
import time

from distributed import Client, LocalCluster, WorkerPlugin, get_worker, wait

import aiochild
from aiochild import Limits, Sandbox


class StopCancelledJobs(WorkerPlugin):
    """Dask cannot interrupt a task's thread, so this kills the child that the task waits for."""

    name = "aiochild"

    def setup(self, worker):
        self._lock = threading.Lock()
        self.children = {}  # by the task's key, and None for a task that has been cancelled

    def started(self, key, child):
        with self._lock:
            if self.children.setdefault(key, child) is None:
                child.kill()

    def transition(self, key, start, finish, **_):
        with self._lock:
            if (start, finish) == ("executing", "released"):  # Nobody wants its result any more.
                if (child := self.children.setdefault(key, None)) is not None:
                    child.kill()
            elif start in ("executing", "cancelled", "resumed") and finish != "waiting":
                self.children.pop(key, None)


def job(script):
    worker = get_worker()
    plugin, key = worker.plugins["aiochild"], worker.get_current_task()
    with tempfile.TemporaryDirectory() as work:
        return aiochild.run_sync(
            aiochild.shell(script),
            cwd=work,
            sandbox=Sandbox(write=[work]),
            limits=Limits(memory=256 << 20, processes=32),
            timeout=600,
            text=True,
            on_start=lambda child: plugin.started(key, child),
        )


def is_busy(dask_worker):
    return bool(dask_worker.plugins["aiochild"].children)


def main():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        client.register_plugin(StopCancelledJobs())

        # Results and errors are pickled on their way back, without environment values.
        good, bad = client.map(job, ["echo $((6 * 7))", "echo no luck >&2; exit 3"])
        wait([good, bad])
        print(good.result().stdout.strip(), "|", bad.exception())

        # These two occupy both workers for ten minutes, unless cancelling them works.
        script, workers = "setsid sleep 600 & sleep 600", client.nthreads()
        stuck = [client.submit(job, script, workers=[each], pure=False) for each in workers]
        while not all(client.run(is_busy).values()):
            time.sleep(0.1)
        client.cancel(stuck)
        print(client.submit(job, "echo free again").result(timeout=60).stdout, end="")


if __name__ == "__main__":
    main()
