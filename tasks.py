from deployer.tasks import *
