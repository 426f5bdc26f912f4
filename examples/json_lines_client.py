"""A client of a long-lived child that speaks JSON lines, as MCP servers do.

Requests overlap, and each answer finds its caller by id.
"""

import asyncio
import itertools
import json
import sys
from typing import Any

import aiochild

SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps({"id": request["id"], "result": sum(request["params"])}), flush=True)
"""


class Client:
    def __init__(self, child: aiochild.Child) -> None:
        assert child.stdin and child.stdout
        self._stdin, self._stdout = child.stdin, child.stdout
        self._ids = itertools.count()
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._sending = asyncio.Lock()

    async def read_answers(self) -> None:
        async for line in self._stdout.lines():
            message = json.loads(line)
            if (waiting := self._pending.get(message["id"])) and not waiting.done():
                waiting.set_result(message["result"])
        for waiting in self._pending.values():
            if not waiting.done():
                waiting.set_exception(ConnectionError("the server has ended"))

    async def call(self, method: str, *params: Any) -> Any:
        number = next(self._ids)
        self._pending[number] = answer = asyncio.get_running_loop().create_future()
        request = json.dumps({"id": number, "method": method, "params": params})
        try:
            async with self._sending:
                await self._stdin.send(request.encode() + b"\n")
            return await answer
        finally:
            del self._pending[number]

    async def finish(self) -> None:
        await self._stdin.aclose()


async def main() -> None:
    server = aiochild.spawn(
        [sys.executable, "-c", SERVER], stdin=aiochild.PIPE, stdout=aiochild.PIPE
    )
    async with server as child, asyncio.timeout(30), asyncio.TaskGroup() as group:
        client = Client(child)
        group.create_task(client.read_answers())
        print(await asyncio.gather(*(client.call("sum", n, n) for n in range(5))))
        await client.finish()


if __name__ == "__main__":
    asyncio.run(main())
