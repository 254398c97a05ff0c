import pytest

from tests.support.pushing import ANSWERS


@pytest.fixture
def world(make_world):
    return make_world(contacts=0, others=False)


@pytest.fixture(params=ANSWERS.values(), ids=ANSWERS)
def any_world(make_world, request):
    """An empty account, under each way that HubSpot may answer a write."""
    return make_world(contacts=0, others=False, switches=request.param)
