"""The rest of a hub around the recipe. It has no proxy, since the test calls servers directly."""

import os

from jupyterhub.proxy import Proxy


class NoProxy(Proxy):
    should_start = False

    async def add_route(self, routespec, target, data):
        pass

    async def delete_route(self, routespec):
        pass

    async def get_all_routes(self):
        return {}


load_subconfig(os.environ["RECIPE"])  # noqa: F821
hub = get_config().JupyterHub  # noqa: F821
hub.proxy_class = NoProxy
hub.authenticator_class = "null"
hub.hub_bind_url = "http://127.0.0.1:8081"
hub.services = [{"name": "test", "api_token": os.environ["TOKEN"]}]
scopes = ["admin:users", "admin:servers", "access:servers"]
hub.load_roles = [{"name": "test", "scopes": scopes, "services": ["test"]}]
