"""Past use, in the form in which it is kept from one leader to the next."""

from typing import Annotated

from msgspec import Meta

from podyard.model.meta import Value

_Part = Annotated[float, Meta(ge=0)]


class AccountHistory(Value, frozen=True, array_like=True):
    """Decayed averages for one share or user."""

    used: _Part = 0  # its dominant share
    borrowed: _Part = 0  # the same, less what its guarantee covered
    recent: _Part = 0  # that again, with a far shorter half-life
    busy: _Part = 0  # the part of the time for which it held anything


class PastUseRecord(Value, frozen=True):
    """The past use of all accounts at one time."""

    at: float
    accounts: dict[str, AccountHistory]
