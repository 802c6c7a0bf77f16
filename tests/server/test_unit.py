import os
import subprocess
import sys
from pathlib import Path

from executor.host.systemd import install, units
from systemd.example import EXAMPLE


def test_the_servers_unit_carries_its_options(tmp_path):
    (tmp_path / "a $b.pem").touch()
    argv = [Path(sys.executable).with_name("executor"), "--config", os.devnull, "--home", tmp_path]
    argv += ["install-service", "--server", "--print", "--bind=127.0.0.1:9", "--tls-cert=a $b.pem"]
    unit = subprocess.check_output(argv, cwd=tmp_path, text=True)
    assert f' serve --bind=127.0.0.1:9 "--tls-cert={tmp_path}/a $$b.pem"\n' in unit


def test_the_server_is_enabled_beside_the_supervisor(tmp_path):
    for name in (units.SERVICE, units.SERVER, units.SERVER):
        install.write_units(tmp_path, texts := {name: units.render(name, EXAMPLE)})
        install.enable(tmp_path, texts)
    assert {link.name for link in tmp_path.glob("*.wants/*")} == {units.SERVICE, units.SERVER}
