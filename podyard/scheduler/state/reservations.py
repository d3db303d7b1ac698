"""The reservations that are in force, in order."""

from collections.abc import Hashable, Iterable, Iterator

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.values.reservation import Reservation

FEW_NODES = 8  # so many are quicker to judge one by one than as columns


class Reservations:
    """Reservations in order of precedence. The holder of one honours only those before it."""

    def __init__(self, reservations: Iterable[Reservation] = ()) -> None:
        self.all: list[Reservation] = []
        self.on_node: dict[str, list[Reservation]] = {}
        self.position: dict[str, int] = {}  # by a holder's key, and the UID of each of its pods
        self.wide: list[Reservation] = []  # those on more than a few nodes
        self.narrow_nodes: set[str] = set()  # the nodes of the others
        self.nominees: set[str] = set()
        self.exclusive: list[Reservation] = []
        self.has_leeway = False
        self._subsets: dict[Hashable, Reservations] = {}
        for reservation in reservations:
            self.add(reservation)

    def __len__(self) -> int:
        return len(self.all)

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self.all)

    def add(self, reservation: Reservation) -> None:
        """Append a reservation. This is for a list that is not in force yet."""
        self.position.update(dict.fromkeys(reservation.pods, len(self.all)))
        self.position[reservation.key] = len(self.all)
        self.all.append(reservation)
        for node in reservation.amounts:
            self.on_node.setdefault(node, []).append(reservation)
        if reservation.leeway:  # on its nodes it counts as a reservation that has begun
            leeway = replace(reservation, amounts=reservation.leeway, kept_from=0.0, end=None)
            for node in leeway.amounts:
                self.on_node.setdefault(node, []).append(leeway)
            self.narrow_nodes.update(leeway.amounts)
            self.has_leeway = True
        if len(reservation.amounts) > FEW_NODES:
            self.wide.append(reservation)
        else:
            self.narrow_nodes.update(reservation.amounts)
        self.nominees |= reservation.nominees
        if reservation.exclusive:
            self.exclusive.append(reservation)

    def of(self, uid: str) -> Reservation | None:
        """Return the reservation that the pod holds."""
        position = self.position.get(uid)
        return None if position is None else self.all[position]

    def held_by(self, pod: Pod) -> int | None:
        """Return the position of the pod's reservation, or of its gang's."""
        position = self.position.get(pod.uid)
        return self.position.get(pod.gang.key) if position is None and pod.gang else position

    def bare(self, without: str) -> "Reservations":
        """Return these with no leeway, less the one that this unit holds."""
        if without not in self._subsets:
            chosen = (replace(each, leeway={}) for each in self.all if each.key != without)
            self._subsets[without] = Reservations(chosen)
        return self._subsets[without]

    def first(self, count: int, without: frozenset[str] = frozenset()) -> "Reservations":
        """Return the first so many, less those that these units hold."""
        if count >= len(self.all) and not without:
            return self
        if (count, without) not in self._subsets:
            chosen = (each for each in self.all[:count] if each.key not in without)
            self._subsets[count, without] = Reservations(chosen)
        return self._subsets[count, without]
