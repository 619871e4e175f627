import pytest

from tests.support.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def deployed(world):
    """Inspected, with no pod yet."""
    world.deploy()
    return world


@pytest.fixture
def serving(deployed):
    deployed.pods = [deployed.ready_pod()]
    deployed.reconcile()
    return deployed
