"""Checks and explanations, asked as the supervisor and a worker ask them."""

import msgspec

from podyard.daemon.api.check_manifests import ClusterFacts
from podyard.daemon.api.check_request import fields_of, question_from
from podyard.model.namespace import Namespace
from podyard.model.storage_drivers import StorageClass
from podyard.scheduler.queries.check import feasibility
from podyard.scheduler.queries.nodes import NodeQueries
from podyard.scheduler.values.question import Batch, Question
from podyard.scheduler.values.steps import to_the_end
from podyard.workers.tasks import check_answers


def as_sent(cluster, request):
    """Return what goes through Redis for a request, which is given as JSON."""
    classes = list(cluster.store.all(StorageClass).values())
    namespaces = list(cluster.store.all(Namespace).values())
    surroundings = ClusterFacts(cluster.settings, list(cluster.nodes.values()), classes, namespaces)
    return msgspec.json.encode(question_from(fields_of(request), surroundings)).decode()


def answer(cluster, request):
    """Return the reply to a request, which is given as JSON."""
    question = msgspec.json.decode(as_sent(cluster, request), type=Question)
    found = feasibility.answer(cluster, question)
    return check_answers.as_answer(question, found, NodeQueries(cluster).resources())


def explain(scheduler, pod):
    """Return the whole explanation of the pod."""
    return to_the_end(scheduler.view.explain(pod))


def check_copies(cluster, pod, copies=1):
    """Return the feasibility of copies of one pod that must fit together."""
    return feasibility.feasibility_of(cluster, [Batch(pod, copies)])
