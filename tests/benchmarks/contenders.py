"""The same jobs, as each library's manual would have them written.

A contender imports its library only when it is made, so a worker loads nothing of the others.
"""

import os
from subprocess import DEVNULL, PIPE

ALL_PIPED = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}


class Asyncio:
    def __init__(self):
        import asyncio

        self.asyncio = asyncio
        self.sleep = asyncio.sleep

    def go(self, main):
        return self.asyncio.run(main())

    async def together(self, functions):
        await self.asyncio.gather(*(function() for function in functions))

    async def run(self, argv, timeout, **options):
        """The child's stdout. At the timeout it kills and reaps, and raises."""
        process = await self.asyncio.create_subprocess_exec(
            *argv, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, **options
        )
        try:
            async with self.asyncio.timeout(timeout):
                output, _ = await process.communicate()
        except TimeoutError:
            process.terminate()
            await process.wait()
            raise
        assert process.returncode == 0
        return output

    async def start(self, argv):
        return await self.asyncio.create_subprocess_exec(*argv, **ALL_PIPED)

    async def stop(self, process):
        process.terminate()
        await process.wait()

    async def count_lines(self, argv):
        process = await self.asyncio.create_subprocess_exec(*argv, stdout=PIPE)
        count = 0
        async for _ in process.stdout:
            count += 1
        await process.wait()
        return count


class Uvloop(Asyncio):
    def go(self, main):
        import uvloop

        return uvloop.run(main())


class Installed(Asyncio):
    def go(self, main):
        import aiochild

        aiochild.install()
        return super().go(main)


class Trio:
    def __init__(self):
        import trio

        self.trio = trio
        self.sleep = trio.sleep

    def go(self, main):
        return self.trio.run(main)

    async def together(self, functions):
        async with self.trio.open_nursery() as nursery:
            for function in functions:
                nursery.start_soon(function)

    async def run(self, argv, timeout, **options):
        with self.trio.move_on_after(timeout):
            done = await self.trio.run_process(
                argv, stdin=DEVNULL, capture_stdout=True, capture_stderr=True, **options
            )
            return done.stdout
        raise TimeoutError

    async def start(self, argv):
        return await self.trio.lowlevel.open_process(argv, **ALL_PIPED)

    async def stop(self, process):
        process.terminate()
        await process.wait()
        for stream in (process.stdin, process.stdout, process.stderr):
            await stream.aclose()


class Anyio(Asyncio):
    def __init__(self):
        import anyio

        super().__init__()
        self.anyio = anyio

    async def run(self, argv, timeout, **options):
        with self.anyio.fail_after(timeout):
            return (await self.anyio.run_process(argv, stdin=DEVNULL, **options)).stdout

    async def start(self, argv):
        return await self.anyio.open_process(argv, **ALL_PIPED)

    async def stop(self, process):
        process.terminate()
        await process.aclose()


class Ours(Asyncio):
    def __init__(self):
        import aiochild

        super().__init__()
        self.aiochild = aiochild

    async def run(self, argv, timeout, **options):
        return (await self.aiochild.run(argv, timeout=timeout, **options)).stdout

    async def start(self, argv):
        return await self.aiochild.spawn(argv, **ALL_PIPED)

    async def stop(self, child):
        await child.stop()
        await child.aclose()

    async def count_lines(self, argv):
        count = 0
        async with self.aiochild.spawn(argv, stdout=PIPE) as child:
            async for _ in child.stdout.lines():
                count += 1
        return count


class OursOnTrio(Trio):
    def __init__(self):
        import aiochild

        super().__init__()
        self.aiochild = aiochild

    run = Ours.run


class Processkit(Asyncio):
    def __init__(self):
        import processkit

        super().__init__()
        self.processkit = processkit

    async def run(self, argv, timeout):
        if os.getuid() == 0:  # As root it would make a cgroup for each child.
            os.setgroups([])
            os.setresgid(65534, 65534, 65534)
            os.setresuid(65534, 65534, 65534)
        return await self.processkit.Command(argv[0]).timeout(timeout).aoutput_bytes()


class ForkAndExec(Asyncio):
    """What a spawn costs when it has to copy the parent's page tables."""

    async def run(self, argv, timeout):
        if not (pid := os.fork()):
            os.execv(argv[0], argv)
        assert os.waitpid(pid, 0)[1] == 0


CONTENDERS = {
    "aiochild": Ours,
    "aiochild on trio": OursOnTrio,
    "install()": Installed,
    "asyncio": Asyncio,
    "uvloop": Uvloop,
    "trio": Trio,
    "anyio": Anyio,
    "processkit": Processkit,
    "fork and exec": ForkAndExec,
}
