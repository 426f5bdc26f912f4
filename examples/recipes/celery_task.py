"""A Celery task whose result is JSON. The broker and the worker live in this process."""

from celery import Celery
from celery.contrib.testing.worker import start_worker

import aiochild

app = Celery(broker="memory://", backend="cache+memory://")


@app.task
def run_command(argv):
    try:
        result = aiochild.run_sync(argv, timeout=600, max_output=100_000, keep="ends")
    except aiochild.ChildError as error:  # JSON cannot carry an exception.
        return {**error.result.to_dict(), "error": str(error)}
    return {**result.to_dict(), "error": None}


if __name__ == "__main__":
    with start_worker(app, perform_ping_check=False):
        for argv in (["echo", "hello"], ["false"]):
            answer = run_command.delay(argv).get(timeout=60, interval=0.05)
            print(answer["ok"], repr(answer["stdout"]), answer["error"])
