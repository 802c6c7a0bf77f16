"""`executor`: the host's command."""

from executor.cli.app import program

COMMANDS = {
    "run": "host.run:run",
    "exec": "host.exec:execute",
    "init": "host.init:init",
    "doctor": "host.doctor:doctor",
    "move-queue": "host.queue_admin:move_queue",
    "install-service": "host.install_service:install_service",
    "serve": "host.run:serve",
    "token": "host.queue_admin:token",
}

main = program("executor", "Run unattended jobs against git repositories.", COMMANDS)
