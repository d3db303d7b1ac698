"""What a check asks about. It holds only values of the model, and so only what placement reads."""

from typing import Any

from msgspec.structs import replace

from podyard.model.meta import Value
from podyard.model.pod import Pod

_COPY = " #"  # no name holds a space


class Batch(Value, frozen=True, omit_defaults=True):
    """Some copies of one pod."""

    pod: Pod
    copies: int = 1
    together: bool = True  # if not, some may wait for the others to end
    title: str = ""  # of the workload, where a question has several
    rejection: str = ""  # why the API server, or the node that they name, would turn them away

    def copy(self, number: int) -> Pod:
        """Return one of the pods. The first keeps the UID, which its ephemeral claims name."""
        return replace(self.pod, uid=f"{self.pod.uid}{_COPY}{number}") if number else self.pod

    def says(self, message: str) -> str:
        """Return the message with the name of the workload that it is about."""
        return f"{self.title}: {message}" if self.title else message


def original_uid(copy: Pod) -> str:
    """Return the UID of the batch's pod that this is a copy of."""
    return copy.uid.partition(_COPY)[0]


class Question(Value, frozen=True, omit_defaults=True):
    """The pods of one check, in the order in which they would be created."""

    batches: tuple[Batch, ...]
    stored: tuple[tuple[str, Any], ...] = ()  # claims, PodGroups and so on, as in the journal
    warnings: tuple[str, ...] = ()
