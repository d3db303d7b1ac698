"""Putting a check to a cluster, as the supervisor and a worker do between them."""

from podyard.workers import check_desk


def answer(cluster, request):
    return check_desk.answer(cluster, request)
