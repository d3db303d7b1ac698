import asyncio

from podyard.kube.errors import ApiError
from podyard.kube.lanes import Lanes


def most_at_once(lanes, calls):
    async def run():
        inside, counts = set(), []

        async def call(number):
            async with lanes.one("a"):
                inside.add(number)
                counts.append(len(inside))
                await asyncio.sleep(0)
                inside.remove(number)

        await asyncio.gather(*map(call, range(calls)))
        assert len(counts) == calls
        return max(counts)

    return run()


def test_no_more_calls_run_at_once_than_there_are_lanes():
    assert asyncio.run(most_at_once(Lanes(3, patience=60), 20)) == 3


def test_calls_that_hang_give_up_their_lanes_once():
    async def run():
        lanes, all_inside = Lanes(2, patience=0.001), asyncio.Barrier(5)

        async def hang(number):
            async with lanes.one(str(number)):
                await all_inside.wait()

        await asyncio.gather(*(hang(number) for number in range(5)))
        return await most_at_once(lanes, 20)

    assert asyncio.run(run()) == 2


def test_a_server_that_is_slow_for_every_call_is_not_sent_more_at_once():
    async def run():
        loop, lanes, clock = asyncio.get_running_loop(), Lanes(2), [0.0]
        loop.time = lambda: clock[0]
        inside, counts = set(), []

        async def call(number):
            async with lanes.one(str(number % 5)):
                inside.add(number)
                counts.append(len(inside))
                await asyncio.sleep(1.5)
                inside.remove(number)

        calls = asyncio.gather(*map(call, range(40)))
        while not calls.done():
            clock[0] += 1 / 64
            await asyncio.sleep(0)
        return counts

    counts = asyncio.run(run())
    assert max(counts[:10]) > 3  # until some have ended, they look as if they hang
    assert max(counts[-20:]) == 3


def test_a_namespace_whose_calls_hang_has_few_out_and_the_rest_of_them_fail_unsent():
    async def run():
        lanes, sent, timeout = Lanes(16, patience=0.001), [], asyncio.Event()

        async def call(namespace):
            async with lanes.one(namespace):
                sent.append(namespace)
                if namespace == "bad":
                    await timeout.wait()
                    await asyncio.sleep(0.01)
                    raise ApiError(0, "no answer in time")

        bad = asyncio.gather(*(call("bad") for _ in range(100)), return_exceptions=True)
        await asyncio.gather(*(call("good") for _ in range(100)))
        timeout.set()
        assert all(error.transient for error in await bad)
        return sent.count("bad"), sent.count("good")

    assert asyncio.run(run()) == (4, 100)
