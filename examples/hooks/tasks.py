"""Your own tasks beside the ready-made ones."""

from invoke.tasks import task

import deployer
from deployer.tasks import *
from deployer.tasks import deploy


@task
def test(context):
    """Run the app's tests."""
    context.run("php artisan test")


@task(pre=[test, deploy])
def ship(context):
    """Test, deploy, then show each host's free space."""
    for connection in deployer.connections():
        with connection:
            print(connection.original_host)
            connection.run("df -h /", in_stream=False)
