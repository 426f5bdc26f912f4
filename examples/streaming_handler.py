"""A web handler that streams a command's output, and stops the command when the client leaves.

`app` is a plain ASGI application: serve it with `uvicorn streaming_handler:app`. Run as a program,
this file plays a client that leaves after three lines.
"""

import anyio

import aiochild

COMMAND = aiochild.shell('n=0; while :; do echo "tick $((n += 1))"; sleep 0.05; done')


async def app(scope, receive, send):
    if scope["type"] != "http":
        return

    async def cancel_when_the_client_leaves():
        while (await receive())["type"] != "http.disconnect":
            pass
        group.cancel_scope.cancel()

    headers = [(b"content-type", b"text/plain; charset=utf-8")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    async with anyio.create_task_group() as group:
        group.start_soon(cancel_when_the_client_leaves)
        async with aiochild.stream(COMMAND, timeout=600, check=False) as output:
            async for piece in output:  # A slow client slows the command.
                await send({"type": "http.response.body", "body": piece.data, "more_body": True})
        await send({"type": "http.response.body"})
        group.cancel_scope.cancel()
    print("the command was", output.result.returncode.describe())


async def client():
    has_left = anyio.Event()

    async def receive():
        await has_left.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        print(body := message.get("body", b"").decode(), end="")
        if "tick 3" in body:
            has_left.set()

    await app({"type": "http"}, receive, send)


if __name__ == "__main__":
    anyio.run(client)
