"""What each share and user has held lately, and how that tilts their weights.

Use is sampled as time passes, and averaged with weights that halve every `fairness.halfLife`.
"""

from collections import defaultdict
from collections.abc import Mapping

from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.guarantees import guarantees
from podyard.scheduler.state.shares import NOTHING, Shares
from podyard.scheduler.values.past_use import AccountHistory, PastUseRecord
from podyard.scheduler.values.share_tree import CLUSTER

_SAMPLES_PER_HALF_LIFE = 1000
_RECENT = 100  # recent use decays so many times as fast
# An account that has always used as much as its siblings has its weight divided by 1 + _TILT.
_TILT, _MOST_TILT = 3.0, 7.0
_NEGLIGIBLE = 1e-9
_MOST_IDLE = 10_000  # accounts that are remembered while they hold nothing
_NO_HISTORY = AccountHistory()


class PastUse:
    """The decayed use of every account, as parts of the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self.history: Mapping[str, AccountHistory] = {}  # by account; replaced, never changed
        self.weights: dict[str, float] = {}  # by account, as tilted; 1 for any other
        self._cluster, self._shares = cluster, cluster.index(Shares)
        self._sampled_at: float | None = None
        self.tilt_weights()

    def snapshot(self) -> PastUseRecord:
        """Return all that there is to remember."""
        return PastUseRecord(self._sampled_at or self._cluster.now, dict(self.history))

    def restore(self, record: PastUseRecord, now: float) -> None:
        """Go on from a snapshot. What is held now is taken to have been held ever since."""
        self.history, self._sampled_at = record.accounts, record.at
        self.tilt_weights()
        self.advance(now)

    def advance(self, now: float) -> None:
        """Take a sample, if one is due."""
        if self._sampled_at is None or now < self._sampled_at:
            self._sampled_at = now
        elapsed, half_life = now - self._sampled_at, self._cluster.settings.fairness.half_life
        if elapsed > half_life / _SAMPLES_PER_HALF_LIFE:
            self._sampled_at = now
            if half_life:
                self._sample(elapsed / half_life)
                self.tilt_weights()

    def _sample(self, half_lives: float) -> None:
        shares, scaled = self._shares, guarantees(self._cluster).scaled
        kept, kept_of_recent = 0.5**half_lives, 0.5 ** (half_lives * _RECENT)
        history = {}
        for account, old in self.history.items():
            if old.used * kept > _NEGLIGIBLE and account not in shares.used:
                history[account] = AccountHistory(
                    old.used * kept,
                    old.borrowed * kept,
                    old.recent * kept_of_recent,
                    old.busy * kept,
                )
        if len(history) > _MOST_IDLE:
            history = dict(sorted(history.items(), key=lambda item: -item[1].used)[:_MOST_IDLE])

        def add(account: str, used: float, borrowed: float) -> None:
            old = self.history.get(account, _NO_HISTORY)
            history[account] = AccountHistory(
                used + (old.used - used) * kept,
                borrowed + (old.borrowed - borrowed) * kept,
                borrowed + (old.recent - borrowed) * kept_of_recent,
                1 + (old.busy - 1) * kept,
            )

        capacity = shares.capacity()
        for account, held in shares.used.items():
            used = shares.part(held, NOTHING, capacity)
            guarantee = scaled.get(account)
            add(account, used, shares.part(held, guarantee, capacity) if guarantee else used)
        if shares.used:
            add(CLUSTER, 1, 1)
        self.history = history

    def tilt_weights(self) -> None:
        """Lower each account's weight by how much it has borrowed, compared with its siblings.

        Siblings whose past use is in proportion to their weights are tilted alike, and so keep
        their ratio. The tilt grows with the time for which their parent has been in use.
        """
        tree = self._cluster.share_tree
        if not self._cluster.settings.fairness.half_life:
            self.history = {}
        self.weights = weights = {name: share.weight for name, share in tree.shares.items()}
        siblings: dict[str, list[tuple[str, float, float]]] = defaultdict(list)
        for account, past in self.history.items():
            if past.borrowed > _NEGLIGIBLE and (parent := tree.above(account)) is not None:
                siblings[parent].append((account, past.borrowed, weights.get(account, 1)))
        for parent, group in siblings.items():
            # Weighted by use, so that any number of nearly idle siblings does not change it.
            typical = sum(used * used / weight for _, used, weight in group)
            typical /= sum(used for _, used, _ in group)
            scale = _TILT * self.history.get(parent, _NO_HISTORY).busy / typical
            for account, used, weight in group:
                weights[account] = weight / min(1 + scale * used / weight, _MOST_TILT)
        self._shares.all_moved()
