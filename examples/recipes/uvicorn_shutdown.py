"""A server whose children get their `grace` when it is told to shut down.

Start it with `python uvicorn_shutdown.py PORT`. Each POST to /jobs starts a job in the background.
"""

import sys
from contextlib import asynccontextmanager

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import aiochild

JOB = aiochild.shell("trap 'sleep 1; echo saved; exit' TERM; echo working; sleep 600 & wait")


@asynccontextmanager
async def lifespan(app):
    # uvicorn waits for the lifespan to end, so the jobs belong here and not to a request.
    async with anyio.create_task_group() as jobs:
        yield {"jobs": jobs}
        jobs.cancel_scope.cancel()  # Each child gets SIGTERM and its grace, and the group waits.


async def run_job(*, task_status):
    await aiochild.run(JOB, stdout=aiochild.INHERIT, grace=20, check=False, task_status=task_status)


async def start_job(request):
    child = await request.state.jobs.start(run_job)
    return PlainTextResponse(f"started {child.pid}\n")


app = Starlette(routes=[Route("/jobs", start_job, methods=["POST"])], lifespan=lifespan)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), timeout_graceful_shutdown=5)
