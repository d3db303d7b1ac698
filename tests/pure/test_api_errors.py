"""Reading the API server's refusals."""

import pytest

from podyard.kube.errors import error_from


@pytest.mark.parametrize(
    ("problem", "outdated"),
    [
        ('metadata.uid: Invalid value: \\"1-2\\": field is immutable', True),
        ("metadata.annotations: Too long", False),
    ],
)
def test_a_later_pod_of_the_same_name_makes_a_patch_outdated(problem, outdated):
    body = f'{{"message": "Pod \\"a\\" is invalid: {problem}"}}'
    assert error_from(422, {}, body.encode()).outdated == outdated
