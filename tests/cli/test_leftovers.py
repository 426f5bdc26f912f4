"""What `run` and `batch` do about processes that outlive their command."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from tests.cli.support import cli

LEAVES_ONE = "setsid sleep 60 >/dev/null 2>&1 &"
CASES = {
    "run": ["run", "--report", "/dev/stdout", "sh", "-c", LEAVES_ONE],
    "run, failing": ["run", "sh", "-c", f"{LEAVES_ONE} exit 4"],
    "run, stop": ["run", "--leftovers", "stop", "sh", "-c", LEAVES_ONE],
    "run, wait": ["run", "--leftovers", "wait", "sh", "-c", "(sleep 1.3; echo done) &"],
    "run, wait too long": ["run", "--leftovers", "wait", "-t", "1", "sh", "-c", LEAVES_ONE],
    "batch, wait too long": ["batch", "--leftovers=wait", "-t1", "--", "sh", "-c", LEAVES_ONE],
    "run, idle": ["run", "--leftovers", "wait", "--idle-timeout", "1", "sh", "-c", LEAVES_ONE],
    "batch": ["batch", "--json", "--", "sh", "-c", LEAVES_ONE],
    "batch, stop": ["batch", "--leftovers", "stop", "--", "sh", "-c", LEAVES_ONE],
    "batch, wait": ["batch", "--leftovers", "wait", "--", "sh", "-c", "(sleep 1.3; echo done) &"],
}


def outcomes(*names):
    """Each case takes over a second, so they run side by side."""
    with ThreadPoolExecutor(len(names)) as threads:
        return list(threads.map(lambda name: cli(*CASES[name], input="a", text=True), names))


def test_by_default_stopping_them_is_no_success():
    run, failing, batch = outcomes("run", "run, failing", "batch")
    assert (run.returncode, failing.returncode, batch.returncode) == (123, 4, 1)
    assert re.fullmatch(r"aiochild: 'sh' .*: sleep \(pid \d+\) .*--leftovers.*\n", run.stderr)
    assert re.search(r"line 1, .*: sleep \(pid \d+\)", batch.stderr)
    for record in map(json.loads, (run.stdout, batch.stdout)):
        assert (record["ok"], record["returncode"]) == (False, 0)
        assert [each["name"] for each in record["leftovers"]] == ["sleep"]


def test_the_flag_accepts_that_or_waits_for_them():
    done = outcomes("run, stop", "batch, stop", "run, wait", "batch, wait")
    assert [each.returncode for each in done] == [0, 0, 0, 0]
    assert [each.stdout for each in done] == ["", "", "done\n", "done\n"]
    assert done[0].stderr == ""


def test_a_deadline_that_ends_the_wait_is_no_success():
    run, idle, batch = outcomes("run, wait too long", "run, idle", "batch, wait too long")
    assert (run.returncode, idle.returncode, batch.returncode) == (124, 123, 1)
    assert "line 1, timed out after 1 s" in batch.stderr
