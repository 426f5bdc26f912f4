"""`Job`, `retries` and `fail_fast`."""

import io
import itertools

import pytest

import aiochild
from aiochild import Job, run_many, shell
from tests.api.test_many import everything
from tests.support import on_time

pytestmark = pytest.mark.anyio

FLAKY = 'echo >>"$1"; cat; test $(wc -l <"$1") -ge $2'


async def test_a_jobs_options_are_laid_over_the_shared_ones(tmp_path):
    lines = []
    items = [
        Job(["cat"], key="own input", input="mine", text=False),
        Job(["sleep", "60"], key=("any", "value"), timeout=0.01),
        Job(["pwd"], cwd="/usr", on_stdout=lines.append),
        Job(["cat"], stdin=io.BytesIO(b"to a file"), stdout=tmp_path / "own"),
        shell("cat; pwd"),
    ]
    with on_time():
        jobs = await everything(items, ordered=True, input="shared", text=True, timeout=60, cwd="/")
    assert [job.key for job in jobs] == ["own input", ("any", "value"), None, None, None]
    assert [job.result.stdout for job in jobs] == [b"mine", "", "/usr\n", None, "shared/\n"]
    assert isinstance(jobs[1].error, aiochild.ChildTimeout) and lines == ["/usr"]
    assert (tmp_path / "own").read_text() == "to a file"


async def test_a_shared_file_is_truncated_once_whichever_job_first_uses_it(tmp_path):
    (log := tmp_path / "log").write_text("old\n")
    items = [Job(["echo", "a"], stdout=aiochild.PIPE), ["/no/such"], *[Job(["echo", "b"])] * 5]
    await everything(items, stdout=log, limit=4)
    assert log.read_text() == "b\n" * 5


async def test_a_failed_job_is_run_again_with_its_input(tmp_path):
    items = [shell(FLAKY, tmp_path / str(n), str(n)) for n in (1, 3, 4)]
    jobs = await everything(items, retries=2, ordered=True, input="again")
    assert [(job.attempts, job.error is None) for job in jobs] == [(1, True), (3, True), (3, False)]
    assert {job.result.stdout for job in jobs} == {b"again"}
    [job] = await everything([Job(["cat"], input=iter(["once"]), key=1)], retries=1)
    assert (job.key, job.result) == (1, None) and "retries" in str(job.error)


@pytest.mark.parametrize("ordered", [False, True])
async def test_fail_fast_reports_the_jobs_that_it_stops_and_starts_no_more(ordered, tmp_path):
    def items():
        yield from (["sleep", "60"], shell(FLAKY, tmp_path / "count", "9"), ["sleep", "60"])
        yield from itertools.repeat(["touch", tmp_path / "late"])

    with on_time():
        jobs = await everything(items(), limit=3, retries=1, fail_fast=True, ordered=ordered)
    summary = sorted((job.index, job.attempts, job.result.stopped_by) for job in jobs)
    assert summary == [(0, 1, "request"), (1, 2, None), (2, 1, "request")]
    assert all(job.error for job in jobs) and not (tmp_path / "late").exists()


async def test_bad_arguments_are_refused_at_once():
    for options in ({"retries": -1}, {"fail_fast": "yes"}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            run_many([], **options)
    for options in ({"timeuot": 1}, {"timeout": "1"}, {"keep": "all"}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            Job(["true"], **options)


async def test_a_retry_never_gets_what_is_left_of_an_input():
    with open(__file__) as file:
        with pytest.raises(ValueError, match="with retries"):
            run_many([["cat"]], stdin=file, retries=1)
        async with run_many([Job(["cat"], stdin=file)], retries=1) as jobs:
            [job] = [job async for job in jobs]
    assert "with retries" in str(job.error) and job.result is None


async def test_a_job_that_asks_for_text_keeps_the_shared_encoding():
    items = [Job(["printf", r"\351"], text=text) for text in (True, False)]
    async with run_many(items, encoding="latin-1", ordered=True) as jobs:
        assert [job.result.stdout async for job in jobs] == ["é", b"\351"]


async def test_output_that_cannot_be_decoded_at_all_disturbs_no_other_job():
    bad = Job(["printf", r"\377"], text=True, errors="xmlcharrefreplace")  # only for encoding
    first, second = await everything([bad, ["true"]], limit=1)
    assert (type(first.error), second.error) == (TypeError, None)


async def test_a_job_that_the_caller_has_ended_is_not_tried_again():
    [job] = await everything([["sleep", "60"]], on_start=lambda child: child.kill(), retries=2)
    assert (job.attempts, job.result.stopped_by) == (1, "request")
    assert isinstance(job.error, aiochild.ChildFailed)
