"""What a script defines in `__main__` reaches the child, however it is decorated or annotated."""

import sys

from tests.support import in_host

CHECK = """
async def main():
    async with aiochild.ForkServer() as server, server.pool(1) as pool:
        for function in CASES:
            found = [await call(function) for call in (server.call, pool.call, pool.call)]
            assert found == [function()] * 3, (function, found)
            assert (await pool.call(lambda: function))() == function(), function
        assert await server.call(lambda: pickle.loads(pickle.dumps(rate)) is rate)
    print(len(CASES))
go(main)
"""

DECORATED = """
import functools, pickle, typing
@functools.lru_cache(maxsize=7, typed=True)
def rate(zone):
    "Its text."
    return zone * 7
@functools.cache
def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
class Shape:
    @functools.cache
    def area(self): return 4
    @functools.cached_property
    def sides(self): return 5
@functools.singledispatch
def show(value): return "other"
@show.register
def _(value: int): return "int"
@show.register
def _(value: list): return [show(each) for each in value]
UserId = typing.NewType("UserId", int)
P, Ts = typing.ParamSpec("P"), typing.TypeVarTuple("Ts")
def annotated(a: UserId = 1, b: typing.Callable[P, int] = 0, *c: *Ts): return UserId(a)
CASES = [
    lambda: (rate(6), rate.__name__, rate.__doc__, rate.cache_parameters()),
    lambda: fibonacci(80),
    lambda: (Shape().area(), Shape().sides),
    lambda: (show([1, "a"]), show.__name__),
    annotated,
]
"""

ALIASED = """
type Pair[T] = tuple[T, T]
def first[T](pair: Pair[T] = (1, 2)) -> T: return pair[0], Pair.__name__
CASES = [first]
"""

DEFERRED = """
import dataclasses, functools, typing
if typing.TYPE_CHECKING:
    from decimal import Decimal
def plain(amount: Decimal = 1, *, scale: list[Decimal] = 2) -> os.NoSuchName: return amount * scale
@functools.cache
def cached(amount: Decimal) -> Decimal: return amount
@dataclasses.dataclass
class Price:
    amount: Decimal
    def double(self) -> Decimal: return 2 * self.amount
class Row(typing.NamedTuple):
    amount: Decimal
CASES = [plain, lambda: cached(3), lambda: Price(4).double(), lambda: Price(5), lambda: Row(6)]
"""


def test_decorated_and_annotated_functions_are_copied():
    source, count = DECORATED, 5
    for version, more, cases in [((3, 12), ALIASED, 1), ((3, 14), DEFERRED, 5)]:
        if sys.version_info >= version:
            source, count = source + more.replace("CASES =", "CASES +="), count + cases
    assert in_host(source + CHECK) == f"{count}\n"
