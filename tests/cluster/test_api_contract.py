"""The cases of tests/api_contract.py, on the real API server."""

from tests.api_contract import *  # noqa: F403
