import asyncio
import functools

from podyard.daemon.core.isolator import Isolator
from podyard.tasks import until


def in_a_loop(test):
    return functools.wraps(test)(lambda: asyncio.run(test()))


@in_a_loop
async def test_a_namespace_whose_writes_hang_has_one_batch_out_and_the_rest_go_on():
    written, hanging, answer = [], [], asyncio.Event()

    async def write(items, isolated):
        written.extend(item for item in items if item[0] == "good")
        if bad := [item for item in items if item[0] == "bad"]:
            hanging.append(isolated)
            await answer.wait()
            written.extend(bad)
        return []

    isolator = Isolator(write, lambda item: item[0], batch=2, patience=0.01)
    for number in range(50):
        await isolator.send([("bad", number), ("good", number)])
    assert await until(lambda: len(written) == 50 and len(hanging) == 2, 10)
    assert hanging == [False, True]
    answer.set()
    await isolator.tasks.wait()
    assert len(set(written)) == len(written) == 100
    assert not isolator.divert(("bad", 50))


@in_a_loop
async def test_what_failed_is_tried_again_apart():
    calls = []

    async def write(items, isolated):
        calls.append((items, isolated))
        return ["b"] if len(calls) < 3 else []

    isolator = Isolator(write, str, patience=0.01)
    await isolator.send(["a", "b"])
    await isolator.tasks.wait()
    assert calls == [(["a", "b"], False), (["b"], True), (["b"], True)]
