"""`executor install-service` writes systemd units that run this installation."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from executor.cli.app import App, pass_app
from executor.cli.host.serve import bind_option, cert_option, checked_address, key_option
from executor.cli.output import labelled, print_lines, say
from executor.cli.params import DELAY, DURATION
from executor.config.kinds import agent_kinds
from executor.config.load import ServiceRecord, record_service
from executor.config.settings import CgroupUse
from executor.model.errors import InputError

if TYPE_CHECKING:
    from executor.host.systemd.install import Account
    from executor.host.systemd.units import Installation

FOLDER = click.Path(path_type=Path, file_okay=False)
CARRIED_VARIABLES = {"EXECUTOR_HOME", "EXECUTOR_CONFIG", "EXECUTOR_CGROUP"}


@click.command("install-service")
@click.option("--user", is_flag=True, help="For your own service manager, not the system's.")
@click.option(
    "--run-as", metavar="NAME", help="The service's user. By default you, under sudo too."
)
@click.option("--drain-timeout", type=DELAY, help="How long a stop waits for jobs. By default 10m.")
@click.option("--timer", is_flag=True, help="A one-shot service and its timer instead.")
@click.option("--every", type=DURATION, help="The timer's pause between runs. By default 5m.")
@click.option("--server", is_flag=True, help="The unit of `executor serve` instead.")
@bind_option
@cert_option
@key_option
@click.option("--dest", type=FOLDER, metavar="DIR", help="Only write the units, into this folder.")
@click.option("--print", "only_print", is_flag=True, help="Only print the units.")
@pass_app
def install_service(
    app: App,
    *,
    user: bool,
    run_as: str | None,
    drain_timeout: float | None,
    timer: bool,
    every: float | None,
    server: bool,
    bind: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    dest: Path | None,
    only_print: bool,
) -> None:
    """Write systemd units for this installation, and enable them at boot."""
    from executor.host.systemd import install, units

    drains = drain_timeout is not None
    _refuse_if(user and run_as, "--run-as is for a system service, not for --user")
    _refuse_if(every and not timer, "--every needs --timer")
    _refuse_if(timer and drains, "--drain-timeout does not apply to --timer")
    _refuse_if(dest and only_print, "give --dest or --print, not both")
    _refuse_if(server and (timer or drains), "--server has no timer and no drain")
    serving = _server_options(bind, tls_cert, tls_key)
    _refuse_if(serving and not server, "--bind, --tls-cert and --tls-key need --server")
    needs_root = not (user or dest or only_print)
    _refuse_if(needs_root and os.geteuid(), "a system service needs root: use sudo, or --user")
    account = install.find_account(None if user else run_as or os.environ.get("SUDO_USER"))
    installation = _installation(app, account, user, serving, drain=drain_timeout, every=every)
    names = (units.TIMER, units.ONCE) if timer else (units.SERVER if server else units.SERVICE,)
    texts = {name: units.render(name, installation) for name in names}
    if only_print:
        click.echo("\n".join(f"# {name}\n{text}" for name, text in texts.items()), nl=False)
    elif dest:
        install.write_units(dest, texts)
        print_lines(str(dest / name) for name in names)
    else:
        _install(texts, installation, account)
    variables = {name for name in os.environ if name.startswith("EXECUTOR_")}
    for kind in agent_kinds().values():  # Without these it would use another account.
        variables |= os.environ.keys() & kind.account_variables
    if lost := sorted(variables - CARRIED_VARIABLES):
        say(f"The service will not see {', '.join(lost)}: use the settings file.")


def _refuse_if(wrong: object, message: str) -> None:
    if wrong:
        raise click.UsageError(message)


def _server_options(bind: str | None, cert: Path | None, key: Path | None) -> tuple[str, ...]:
    """Checks the server's options, and returns them as its unit will pass them."""
    checked_address(bind, cert, key)
    cert, key = cert and cert.absolute(), key and key.absolute()
    given = {"--bind": bind, "--tls-cert": cert, "--tls-key": key}
    return tuple(f"{flag}={value}" for flag, value in given.items() if value)


def _installation(
    app: App, account: "Account", user: bool, serving: tuple[str, ...], **times: float | None
) -> "Installation":
    """Gathers what the units say, from the settings that the service's user would find."""
    from executor.host.systemd import install, units

    programs = Path(sys.argv[0]).resolve().parent
    if not (programs / "executor-ctl").exists():
        raise InputError(f"{programs} has no executor-ctl: run the installed `executor` command")
    settings = install.settings_of(account, app.load_settings, programs)
    return units.Installation(
        programs=programs,
        path=install.search_path(programs),
        home=settings.home,
        config=settings.file,
        run_as=None if user else account.pw_name,
        cgroup=CgroupUse.OFF if settings.cgroup is CgroupUse.OFF else CgroupUse.ON,
        grace=settings.grace,
        server_options=serving,
        **{name: seconds for name, seconds in times.items() if seconds is not None},
    )


def _install(texts: dict[str, str], installation: "Installation", account: "Account") -> None:
    """Writes and enables the units, and says how to start them."""
    from executor.host.systemd import install, units

    user, home, config = installation.run_as is None, installation.home, installation.config
    folder = install.unit_folder(user=user)
    install.provide_home(home, account)
    install.write_units(folder, texts)
    install.enable(folder, texts)
    if units.SERVER not in texts:  # The record leads the commands to the supervisor.
        record_service(ServiceRecord(home, config, account.pw_uid), system=not user)
    facts = [("enabled", folder / (unit := next(iter(texts)))), ("runs as", account.pw_name)]
    facts += [("home", home), ("settings", config), ("PATH", installation.path)]
    systemctl = "systemctl --user" if user else "sudo systemctl"
    start = f"  {systemctl} daemon-reload && {systemctl} restart {unit}"
    print_lines([*labelled(facts), "", "To start it now:", start])
    if user:
        linger = f"  loginctl enable-linger {account.pw_name}"
        print_lines(["To have it start at boot and outlive your login:", linger])
