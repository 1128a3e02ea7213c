"""Your own tasks beside the ready-made ones."""

from invoke.tasks import task

from deployer.tasks import *
from deployer.tasks import deploy


@task
def test(context):
    """Run the app's tests."""
    context.run("php artisan test")


@task(pre=[test, deploy])
def ship(context):
    """Test, then deploy."""
