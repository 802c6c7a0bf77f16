import sys

import pytest

from executor.config.extras import install_command


@pytest.mark.parametrize(
    ("folder", "marker", "start"),
    [
        (".local/pipx/venvs/mine", "pipx_metadata.json", "pipx inject mine"),
        ("opt/pipx/venvs/mine", "pipx_metadata.json", "PIPX_HOME={home}/opt/pipx pipx inject mine"),
        (".local/share/uv/tools/mine", "uv-receipt.toml", "uv pip install --python {python}"),
        ("venv", "pyvenv.cfg", "{python} -m pip install"),
    ],
)
def test_the_hint_fits_the_install_and_never_names_the_executor(
    tmp_path, monkeypatch, folder, marker, start
):
    (prefix := tmp_path / folder).mkdir(parents=True)
    (prefix / marker).touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(prefix))

    command = install_command("postgres")

    assert command.startswith(start.format(home=tmp_path, python=sys.executable) + " 'psycopg[")
    assert "worktree-executor" not in command and "uvicorn" not in command
