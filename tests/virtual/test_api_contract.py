"""The cases of tests/api_contract.py, on the fake API server."""

from tests.api_contract import *  # noqa: F403
