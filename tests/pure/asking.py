"""Putting a check to a cluster, as the supervisor and a worker do between them."""

import msgspec

from podyard.daemon.api.check_manifests import Surroundings
from podyard.daemon.api.check_request import fields_of, question_from
from podyard.scheduler.queries.check.feasibility import feasibility_of
from podyard.scheduler.values.question import Batch, Question
from podyard.scheduler.values.steps import to_the_end
from podyard.scheduler.view import SchedulerView
from podyard.workers.tasks import check_answers


def as_sent(cluster, request):
    """What goes through Redis for a request, which is given as JSON."""
    question = question_from(fields_of(request), Surroundings.of(cluster))
    return msgspec.json.encode(question).decode()


def answer(cluster, request):
    return check_answers.answer(
        cluster, msgspec.json.decode(as_sent(cluster, request), type=Question)
    )


def explain(scheduler, pod):
    """Return the whole explanation of the pod."""
    return to_the_end(SchedulerView(scheduler).explain(pod))


def check_copies(cluster, pod, copies=1):
    """Return the feasibility of copies of one pod that must fit together."""
    return feasibility_of(cluster, [Batch(pod, copies)])
