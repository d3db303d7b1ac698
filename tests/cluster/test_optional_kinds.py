import asyncio

from podyard.kube.api import Api
from podyard.kube.informer import OptionalInformer
from podyard.model.kinds import Kind
from podyard.model.namespace import decode_namespace
from podyard.settings.schema import Settings
from podyard.tasks import until
from tests.cluster.custom_kinds import definition

WIDGETS = Kind("Widget", "widgets", decode_namespace, "example.com/v1")


def follow(kubeconfig, story):
    async def run():
        async with Api.of(Settings(kubeconfig=kubeconfig)) as api:
            mirror = OptionalInformer(api, WIDGETS)
            running = asyncio.create_task(mirror.run())
            await mirror.synced.wait()
            await story(mirror)
            running.cancel()

    asyncio.run(run())


def test_a_kind_is_followed_as_it_is_installed_and_removed(control_plane, kube):
    async def story(mirror):
        assert mirror.missing == "widgets.example.com/v1 is not installed"
        installed = kube.create(definition("Widget", "example.com/v1"))
        kube.create({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}})
        assert await until(lambda: mirror.expect() or mirror.items, 30)
        assert mirror.missing is None
        kube.delete(installed)
        assert await until(lambda: mirror.missing and not mirror.items, 60)

    follow(control_plane.kubeconfig, story)


def test_a_kind_that_is_forbidden_is_missing(podyard):
    async def story(mirror):
        assert mirror.missing == "podyard may not list and watch widgets.example.com/v1"

    follow(podyard.kubeconfig, story)
