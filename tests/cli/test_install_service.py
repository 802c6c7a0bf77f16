import json
import os
import subprocess
from pathlib import Path

import pytest

from executor.config import load
from executor.config.load import ServiceRecord, load_settings, record_service
from executor.host.systemd import units
from executor.model.errors import InputError
from systemd.example import EXAMPLE
from tests.support.host import BIN
from tests.support.programs import require

EXAMPLES = Path(__file__).parents[2] / "systemd"
UNITS = (units.SERVICE, units.ONCE, units.TIMER)


def verify(*paths):
    argv = [require("systemd-analyze"), "verify", "--recursive-errors=no", "--man=no", *paths]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    return done.returncode, done.stderr


def install(host, *options, **how):
    return host.run("executor", "install-service", *options, **how)


def user_units(host):
    return host.user_home / ".config/systemd/user"


def enabled(host):
    return {str(link.relative_to(user_units(host))) for link in user_units(host).glob("*.wants/*")}


@pytest.mark.parametrize("name", UNITS)
def test_the_examples_are_what_systemd_regenerate_writes(name):
    assert (EXAMPLES / name).read_text() == units.render(name, EXAMPLE)


def test_systemd_accepts_the_examples_and_would_notice_a_misspelt_key(tmp_path):
    for name in UNITS:  # It also checks that the program exists.
        text = (EXAMPLES / name).read_text()
        (tmp_path / name).write_text(text.replace(str(EXAMPLE.programs), str(BIN)))
    assert verify(*tmp_path.iterdir()) == (0, "")
    service = tmp_path / units.SERVICE
    service.write_text(service.read_text().replace("KillMode", "KilMode"))
    code, complaint = verify(service)
    assert code and "KilMode" in complaint


def test_the_crontab_example_works_a_job_in_silence(host):
    line = (EXAMPLES / "crontab").read_text().splitlines()[-1]
    job = host.submit("true")
    done = host.run("/bin/sh", "-c", line.split(maxsplit=5)[5])
    assert (done.stdout, done.stderr, host.show(job)["state"]) == ("", "", "succeeded")


def test_a_user_service_is_enabled_and_found_and_leaves_the_settings_alone(host):
    host.env["EXECUTOR_HOME"] = home = f'{host.folder}/100% "odd" \\ $home'
    host.env["PATH"] += ":.:/my tools"
    settings = host.config.read_bytes()
    assert "enable-linger" in install(host, "--user", "--drain-timeout", "1h").stdout
    text = (user_units(host) / units.SERVICE).read_text()
    assert f'"EXECUTOR_HOME={host.folder}/100%% \\"odd\\" \\\\ $home"\n' in text
    assert ':/my tools"\n' in text and ":.:" not in text
    assert "stop --timeout 3600\n" in text and "User=" not in text
    assert enabled(host) == {"default.target.wants/executor.service"}

    del host.env["EXECUTOR_HOME"], host.env["EXECUTOR_CONFIG"]
    assert json.loads(host.ctl("status", "--json", code=3).stdout)["home"] == home
    install(host, "--user", "--timer", "--every", "90s")
    assert enabled(host) == {"timers.target.wants/executor-once.timer"}
    assert f"EXECUTOR_CONFIG={host.config}\n" in (user_units(host) / units.ONCE).read_text()
    assert verify(*(user_units(host) / name for name in UNITS)) == (0, "")
    assert host.config.read_bytes() == settings


def test_dest_and_print_give_the_same_valid_system_unit_and_install_nothing(host):
    install(host, "--dest", "out")
    unit = host.folder / "out" / units.SERVICE
    assert install(host, "--print").stdout == f"# {units.SERVICE}\n{unit.read_text()}"
    assert verify(unit) == (0, "")
    assert (os.listdir(unit.parent), os.listdir(host.user_home)) == ([unit.name], [])


def test_a_unit_of_the_users_own_is_not_overwritten(host):
    (own := host.folder / units.SERVICE).write_text("[Service]\n")
    assert "move it away" in install(host, "--dest", host.folder, code=2).stderr
    assert own.read_text() == "[Service]\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--run-as", "no-such-user"], "there is no user"),
        (["--user", "--run-as", "root"], "not for --user"),
        (["--every", "1m"], "needs --timer"),
        (["--timer", "--drain-timeout", "0"], "does not apply"),
    ],
)
def test_options_that_cannot_work_are_refused(host, options, cause):
    assert cause in install(host, "--print", *options, code=2).stderr


def test_a_path_cannot_add_a_line_to_a_unit(host):
    host.env["PATH"] += ":/a\nUser=root"
    assert "unprintable" in install(host, "--print", code=2).stderr


@pytest.fixture
def service(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "user")})
    monkeypatch.setattr(load, "SYSTEM_FOLDER", tmp_path / "etc")
    (config := tmp_path / "service.toml").write_text('home = "/elsewhere"\nslots = 77\n')
    record_service(record := ServiceRecord(tmp_path / "home", config, 1000), system=True)
    return record


@pytest.mark.parametrize(("uid", "found"), [(1000, True), (0, True), (1001, False)])
def test_a_system_service_is_found_by_its_user_and_root_alone(service, monkeypatch, uid, found):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    settings = load_settings()
    assert (settings.home == service.home, settings.slots == 77) == (found, found)


def test_naming_another_home_or_settings_file_leaves_the_service_aside(
    service, monkeypatch, tmp_path
):
    monkeypatch.setattr(os, "geteuid", lambda: service.uid)
    (other := tmp_path / "other.toml").write_text('home = "/other"')
    assert load_settings(other).home == Path("/other")
    assert load_settings(home=tmp_path).file is None
    assert load_settings(service.config).home == service.home
    assert load_settings(home=service.home).file == service.config


def test_a_damaged_record_is_named(service, tmp_path):
    (tmp_path / "etc/service.json").write_text("[]")
    with pytest.raises(InputError, match=r"service\.json: damaged"):
        load_settings()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_root_does_not_run_the_jobs_of_another_users_home(host):
    job = host.submit("true")
    os.chown(host.home.path, 1000, 1000)
    assert "belongs to uid 1000" in host.once(code=2).stderr
    assert host.show(job)["state"] == "queued"
