"""What is compared. Each function measures its cases together, and yields rows of the table.

A row is the work, our figure, the peers' figures, and what follows from them.
"""

import importlib.util
import os

PEERS = ("asyncio", "uvloop", "trio", "anyio")
DESCRIPTORS = (0, 1000, 2500, 5000, 10_000)
RESIDENT = (20, 256, 1024, 4096)


def each(names, **settings):
    return {name: {"who": name, **settings} for name in names}


def show(value, unit):
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.1f} {unit}"


def against(found, ours, unit="µs", peers=PEERS):
    """The three cells that compare the case `ours` with the peers."""
    own = found[ours][unit]
    theirs = {name: found[name][unit] for name in peers}
    ratios = [f"{theirs[peers[0]] / own:.2f}x {peers[0]}"]
    if (best := min(theirs, key=theirs.get)) != peers[0]:
        ratios.append(f"{theirs[best] / own:.2f}x {best}")
    listed = ", ".join(f"{name} {show(value, unit)}" for name, value in theirs.items())
    return show(own, unit), listed, ", ".join(ratios)


def beside_own(found, name, base, what):
    """The three cells that compare one of our cases with another."""
    share = found[base]["µs"] / found[name]["µs"]
    return show(found[name]["µs"], "µs"), "", f"{share:.2f}x {what}"


def one_at_a_time(measure):
    job = {"job": "spawns", "width": 1, "count": 400}
    found = measure(each(("aiochild", *PEERS), **job), repeat=3)
    yield "One at a time", *against(found, "aiochild")
    yield "... the parent's CPU time", *against(found, "aiochild", "µs CPU")
    times = measure(each(["aiochild"], job="environments"))["aiochild"]
    found = {name: {"µs": time} for name, time in times.items()}
    yield "... with an `env` of 100 variables", *beside_own(found, "env", "plain", "a plain run")
    yield "... with `extra_env`", *beside_own(found, "extra_env", "plain", "a plain run")


def sixteen_at_a_time(measure):
    ours = {"job": "spawns", "width": 16, "who": "aiochild"}
    others = ["install()", "aiochild on trio", "plain C"]
    if importlib.util.find_spec("processkit"):
        others.append("processkit")
    found = measure(
        {
            "vfork": {**ours, "backend": "vfork"},
            "tree": {**ours, "contain": "tree"},
            **each(("aiochild", *PEERS, *others), job="spawns", width=16),
        },
        repeat=3,
    )
    yield "16 at a time", *against(found, "aiochild")
    yield "... the parent's CPU time", *against(found, "aiochild", "µs CPU")
    yield "... on trio", *against(found, "aiochild on trio", peers=["trio"])
    yield "... `install()`, unchanged asyncio code", *against(found, "install()", peers=["asyncio"])
    yield '... `contain="tree"`', *beside_own(found, "tree", "aiochild", "a plain run")
    own, _, ratios = against(found, "vfork")
    yield "... without pidfds, on the `vfork` backend", own, "", ratios
    for name in others[2:]:
        yield f"... beside {name}", *against(found, "aiochild", peers=[name])


def as_in_docker(measure):
    names = ("aiochild", "aiochild on trio", *PEERS)
    found = measure(each(names, job="spawns", width=16, filtered=True), repeat=2)
    yield "16 at a time with `clone3` filtered, as in Docker", *against(found, "aiochild")
    yield "... on trio", *against(found, "aiochild on trio", peers=["trio"])


def another_user(measure):
    if os.geteuid() == 0:
        job = {"who": "aiochild", "job": "spawns", "width": 1, "count": 400, "user": 65534}
        found = measure({"small": job, "large": {**job, "resident": 2048}}, repeat=2)
        work = "One at a time with `user`, from a parent of 2 GiB"
        yield work, *beside_own(found, "large", "small", "that from a small one")


def many_descriptors(measure):
    cases = {}
    for count in DESCRIPTORS:
        job = {"job": "spawns", "width": 16, "count": 1000, "descriptors": count}
        cases["reserved", count] = {"who": "aiochild", "reserve": True, **job}
        cases |= {(name, count): case for name, case in each(("aiochild", *PEERS), **job).items()}
    found = measure(cases)
    full = {name: figures for (name, count), figures in found.items() if count == DESCRIPTORS[-1]}
    own, peers, ratios = against(full, "reserved")
    ratios += f"; {found['reserved', 0]['µs'] / full['reserved']['µs']:.2f}x ours with none open"
    yield "16 at a time, 10,000 open descriptors, after `reserve_descriptors()`", own, peers, ratios
    own, _, ratios = against(full, "aiochild")
    yield "... without it", own, "", ratios


def large_parent(measure):
    cases = {}
    for size in RESIDENT:
        job = {"job": "spawns", "width": 1, "count": 400, "resident": size}
        cases["aiochild", size] = {"who": "aiochild", **job}
        cases["with cwd and PATH", size] = {"who": "aiochild", "moved": True, **job}
        cases["asyncio", size] = {"who": "asyncio", **job}
        cases["fork and exec", size] = {"who": "fork and exec", **job, "count": 20}
    found = measure(cases)

    def span(name):
        small, large = (found[name, size]["µs"] for size in (RESIDENT[0], RESIDENT[-1]))
        return f"{small:,.0f} to {large:,.0f} µs", f"{large / small - 1:+.0%}"

    (own, change), forked = span("aiochild"), span("fork and exec")[0]
    yield "One at a time, parent from 20 MiB to 4 GiB", own, f"fork and exec {forked}", change
    own, change = span("with cwd and PATH")
    yield "... with `cwd` and a changed `PATH`", own, "", change


def crowd(measure):
    few = {"who": "aiochild", "job": "crowd", "count": 300}
    found = measure({"few": few, **each(("aiochild", *PEERS), job="crowd", count=3000)})
    own, peers, ratios = against(found, "aiochild")
    ours = found["aiochild"]
    own += f", {ours['KiB']:.1f} KiB, {ours['threads']:.0f} threads"
    ratios += f"; cost {ours['µs'] / found['few']['µs'] - 1:+.0%} from 300 children"
    yield "Start 3,000 children with three pipes each, then stop them", own, peers, ratios


def output(measure):
    found = measure(each(("aiochild", *PEERS), job="capture"))
    own, peers, ratios = against(found, "aiochild", "ms")
    peak = found["aiochild"]["peak"]
    yield "Capture 256 MiB", own, peers, f"{ratios}; peak memory {peak:.2f}x the output"
    found = measure(each(("aiochild", "asyncio"), job="lines"))
    yield "Iterate a million short lines", *against(found, "aiochild", "ms", ["asyncio"])


def latency(measure):
    for job, work in (
        ("lateness", "Lateness of a timeout, p99"),
        ("stalls", "The loop's stalls during 1,000 spawns, 16 at a time, p99"),
    ):
        found = measure(each(("aiochild", *PEERS[:2]), job=job))
        yield work, *against(found, "aiochild", "ms", PEERS[:2])[:2], ""


COMPARISONS = {
    function.__name__: function
    for function in (
        one_at_a_time,
        sixteen_at_a_time,
        as_in_docker,
        another_user,
        many_descriptors,
        large_parent,
        crowd,
        output,
        latency,
    )
}
