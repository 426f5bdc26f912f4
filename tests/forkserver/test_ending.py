"""A function's child ends as an interpreter does, so that none of its work is lost."""

import gzip
import textwrap

from aiochild import ForkServer
from tests.support import on_one_loop

pytestmark = on_one_loop

WORK = """
    import atexit, gzip, logging.handlers, multiprocessing.util, os, sysconfig, weakref
    FOLDER = {folder!r}
    def note(text):
        with open(FOLDER + "/notes", "a") as file:
            print(text, file=file)
    preloaded = open(FOLDER + "/preloaded", "a")
    preloaded.write("server ")
    log = logging.getLogger("work")
    log.addHandler(logging.handlers.MemoryHandler(99, target=logging.FileHandler(FOLDER + "/log")))
    log.warning("server")
    atexit.register(note, "server's exit function")
    weakref.finalize(log, note, "server's finalizer")
    multiprocessing.util.Finalize(None, note, ["server's hook"], exitpriority=0)
    kept = []
    def work():
        log.warning("child")
        preloaded.write("child ")
        kept.append(open(FOLDER + "/unclosed", "a"))
        kept[-1].write("child ")
        cycle = [gzip.open(FOLDER + "/packed", "ab")]
        cycle[0].write(b"child ")
        cycle.append(cycle)
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            cycle[0].close()  # Even a new free-threaded interpreter leaves it unfinished.
        weakref.finalize(log, note, "finalizer")
        multiprocessing.util.Finalize(None, note, ["hook"], exitpriority=0)
"""


async def test_a_child_finishes_its_own_work_and_none_of_the_servers(module, tmp_path):
    name = module(textwrap.dedent(WORK).format(folder=str(tmp_path)))

    def work():
        __import__(name).work()

    async with ForkServer([name]) as server:
        await server.call(work)
        async with server.spawn(work) as child:
            await child.wait()
        async with server.pool(1) as pool:
            await pool.call(work)
        assert sorted((tmp_path / "notes").read_text().split()) == ["finalizer"] * 3 + ["hook"] * 3
    assert (tmp_path / "notes").read_text().count("server's") == 3
    for file in ("log", "preloaded"):
        assert (tmp_path / file).read_text().split() == ["server"] + ["child"] * 3
    assert (tmp_path / "unclosed").read_text() == "child " * 3
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"child " * 3


async def test_log_records_are_flushed_once_a_lambda_has_made_the_server_import_logging(
    server, tmp_path
):
    def log(path):
        import logging.handlers

        target = logging.FileHandler(path)
        logging.getLogger().addHandler(logging.handlers.MemoryHandler(99, target=target))
        logging.warning("kept")

    await server.call(log, str(tmp_path / "log"))
    assert (tmp_path / "log").read_text() == "kept\n"
