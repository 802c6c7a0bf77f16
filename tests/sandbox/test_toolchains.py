import os
import subprocess
from pathlib import Path

import pytest

from executor.sandbox.layouts import cache_variables
from executor.sandbox.system_files import system_paths
from executor.sandbox.toolchains import find_toolchains
from tests.support.host import BIN
from tests.support.programs import require

KEY = "made-up-key"
NODE = ".nvm/versions/node/v22.1.0"
KEYS = (
    ".ssh/id_ed25519",
    ".npmrc",
    ".cargo/credentials.toml",
    ".config/gh/hosts.yml",
    ".config/mise/config.toml",
    ".local/share/keyrings/login.keyring",
    f"{NODE}/etc/npmrc",
    ".nvm/versions/node/v18.0.0/etc/npmrc",
    ".pyenv/versions/3.9.1/pip.conf",
    "miniconda3/.condarc",
    "project/.env",
    "project/lib/source.py",
    "dotfiles/netrc",
)


class UserHome:
    """Installs made-up toolchains, whose commands print "ok" if they find their other files."""

    def __init__(self, path):
        self.path = path

    def file(self, name, text="ok\n"):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def script(self, name, body="", interpreter="/bin/sh"):
        path = self.file(name, f"#!{interpreter}\n{body}\n")
        path.chmod(0o755)
        return path

    def tool(self, name, reads):
        self.file(os.path.normpath(Path(name).parent / reads))
        return self.script(name, f'cat "$(dirname "$(readlink -f "$0")")/{reads}"')

    def link(self, name, target):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)
        return path

    def shim(self, name, variable, root):
        self.file(f"{root}/versions/1/{name}")
        self.script(f"{root}/shims/{name}", f'cat "${variable}/versions/1/{name}"')

    def venv(self, name, base):
        self.file(f"{name}/pyvenv.cfg")
        self.link(f"{name}/bin/python", self.tool(f"{base}/bin/python3", "../lib/os.py"))

    def search_path(self, *folders):
        return ":".join(str(self.path / folder) for folder in folders)

    def find(self, *folders, programs=(), **variables):
        env = {"HOME": str(self.path), "PATH": self.search_path(*folders), **variables}
        return find_toolchains(env, map(str, programs))


@pytest.fixture
def user(host):
    """A home reached through a link, as where /home lies on another disk."""
    home = UserHome(host.folder / "linked")
    home.path.symlink_to(host.user_home)
    host.env["HOME"] = str(home.path)
    for name in KEYS:
        home.file(name, f"token = '{KEY}'\n")
    return home


def install_everything(user):
    """The folders for PATH, each with the commands that it offers."""
    user.tool(f"{NODE}/lib/node_modules/npm/bin/npm-cli.js", "../package.json")
    user.link(f"{NODE}/bin/my-npm", "../lib/node_modules/npm/bin/npm-cli.js")
    user.shim("my-python", "PYENV_ROOT", ".pyenv")
    user.shim("my-ruby", "RBENV_ROOT", ".rbenv")
    user.shim("my-elixir", "ASDF_DATA_DIR", ".asdf")
    user.shim("my-zig", "MISE_DATA_DIR", ".local/share/mise")
    user.shim("my-yarn", "VOLTA_HOME", ".volta")
    user.tool(".sdkman/candidates/java/21/bin/my-java", "../conf/net.properties")
    user.link(".sdkman/candidates/java/current", "21")
    user.tool("miniconda3/bin/my-conda", "../conda-meta/history")
    user.file("sdk/go/pkg/tool/compile")
    user.tool("sdk/go/bin/my-go", "../src/fmt.go")
    user.file(".rustup/settings.toml")
    user.script(".cargo/bin/rustup", 'cat "$RUSTUP_HOME/settings.toml"')
    user.link(".cargo/bin/my-cargo", "rustup")
    user.venv("project/.venv", base="pythons/3.12")
    pipx = ".local/share/pipx/venvs/black"
    user.venv(pipx, base=".local/share/uv/python/cpython-3.13")
    black = user.script(f"{pipx}/bin/black", f"exec '{user.path / pipx}/bin/python'")
    user.link(".local/bin/my-black", black)
    user.file(".local/lib/python3.12/site-packages/a.py")
    user.script(".local/bin/my-user", 'cat "$PYTHONUSERBASE"/lib/python3.12/site-packages/a.py')
    user.script("dotfiles/mine", "echo ok")
    user.link("bin/my-script", "../dotfiles/mine")
    user.script("project/bin/my-task", "echo ok")
    user.tool("store/profile-1/bin/my-linked", "../lib/data")
    user.link(".profile-link", "store/profile-1")
    return {
        f"{NODE}/bin": ["my-npm"],
        ".pyenv/shims": ["my-python"],
        ".rbenv/shims": ["my-ruby"],
        ".asdf/shims": ["my-elixir"],
        ".local/share/mise/shims": ["my-zig"],
        ".volta/shims": ["my-yarn"],
        ".sdkman/candidates/java/current/bin": ["my-java"],
        "miniconda3/bin": ["my-conda"],
        "sdk/go/bin": ["my-go"],
        ".cargo/bin": ["my-cargo"],
        "project/.venv/bin": ["python"],
        "project/bin": ["my-task"],
        ".local/bin": ["my-black", "my-user"],
        "bin": ["my-script"],
        ".profile-link/bin": ["my-linked"],
    }


def once_without_privileges(host):
    """Root becomes another user with no capabilities, who can still reach this interpreter."""
    become = [require("unshare"), "--map-user=4242", "--map-group=4242"] if os.getuid() == 0 else []
    argv = [*become, BIN / "executor", "run", "--once"]
    subprocess.run(argv, env=host.env, cwd=host.folder, check=True)


def shows(tools, path):
    return path not in tools.hidden and any(map(path.is_relative_to, tools.paths))


def test_toolchains_run_in_the_sandbox_while_keys_stay_unreadable(host, user):
    require("bwrap")
    folders = install_everything(user)
    (user.path / "project/.git").mkdir()
    commands = [command for offered in folders.values() for command in offered]
    host.env["PATH"] = f"{user.search_path(*folders, '', '.local', '.config')}:{host.env['PATH']}"
    host.configure(sandbox="all")
    running = host.submit(f'for name in {" ".join(commands)}; do echo "$name $($name)"; done')
    reading = host.submit(
        f"for home in '{user.path}' '{host.user_home}'; "
        f'do cd "$home"; cat {" ".join(KEYS)} || :; done;'
        "echo tried"
    )
    writing = host.submit(f"touch '{user.path}/.local/bin/planted' || echo refused")
    login = host.submit(argv=["sh", "-lc", "my-npm"])
    once_without_privileges(host)

    assert "ok\n" in host.log(login)
    assert [name for name in commands if f"{name} ok\n" not in host.log(running)] == []
    assert "tried\n" in host.log(reading)
    assert KEY not in host.log(reading)
    assert "refused\n" in host.log(writing)
    assert not (user.path / ".local/bin/planted").exists()


def test_a_repository_has_its_own_mounts_and_package_cache(host, user, make_remote):
    require("bwrap")
    data, results = user.file("data/input").parent, user.file("results/old").parent
    host.configure(
        f"[repos.given]\nurl = '{make_remote().url}'\n"
        f"mounts = ['~/data']\nwritable_mounts = ['{results}']\n"
        """setup = ['mkdir -p "$PIP_CACHE_DIR"; touch "$PIP_CACHE_DIR/wheel"']\n"""
        f"[repos.other]\nurl = '{make_remote().url}'\n",
        sandbox="all",
    )
    cached = '"$PIP_CACHE_DIR/wheel"'
    first = host.finish(
        f"cp '{data}/input' '{results}/new'; touch '{data}/planted' || :",
        repo="given",
    )
    again = host.submit(f"test -e {cached}", repo="given")
    other = host.submit(
        f"test ! -e {cached}; test ! -e '{data}'; test ! -e '{results}'", repo="other"
    )
    host.once()

    for job in (first["id"], again, other):
        assert host.show(job)["state"] == "succeeded", host.log(job)
    assert (results / "new").read_text() == "ok\n"
    assert not (data / "planted").exists()


@pytest.mark.parametrize("through_a_link", [False, True])
def test_no_entry_of_path_shows_a_folder_that_holds_more_than_programs(user, through_a_link):
    wide = ["/", "/tmp", "/home", "/etc", "/var", "/run", "/proc/self", "", "..", "project/.."]
    wide += [".local", ".local/share", ".config", ".ssh", ".cargo", ".local/share/keyrings"]
    if through_a_link:
        wide = [user.link(f"links/{n}", user.path / path) for n, path in enumerate(wide)]
    assert user.find(*wide).paths == user.find("missing").paths


def test_relative_entries_of_path_show_nothing(user, monkeypatch):
    user.script("project/bin/tool")
    monkeypatch.chdir(user.path / "project")
    assert user.find(PATH=":.:bin:../project:~/project").paths == user.find("missing").paths


def test_a_variable_cannot_show_the_home(user):
    user.script("bin/rustup")
    names = ("PYENV_ROOT", "RUSTUP_HOME", "JAVA_HOME", "SSL_CERT_DIR")
    tools = user.find("bin", **dict.fromkeys(names, str(user.path)))
    assert not shows(tools, user.path / ".npmrc")
    assert tools.variables == {}


def test_a_virtual_environment_at_the_top_of_a_project_does_not_show_the_project(user):
    user.venv("project", base="pythons/3.12")
    tools = user.find("project/bin")
    assert shows(tools, user.path / "project/pyvenv.cfg")
    assert not shows(tools, user.file("project/settings.py"))


def test_a_program_brings_its_sibling_packages_but_not_the_project_around_them(user):
    native = user.script("project/node_modules/@maker/agent-linux-x64/agent")
    user.script("project/node_modules/@maker/agent/bin/agent.js")
    program = user.link("project/node_modules/.bin/agent", "../@maker/agent/bin/agent.js")
    tools = user.find("missing", programs=[program])
    assert shows(tools, native)
    assert not shows(tools, user.path / "project/lib/source.py")


def test_a_program_that_updates_itself_brings_its_versions_and_nothing_beside_them(user):
    versions = ".local/share/claude/versions"
    program = user.link(".local/bin/claude", user.script(f"{versions}/2.0.1"))
    tools = user.find("missing", programs=[program])
    assert shows(tools, program)
    assert shows(tools, user.script(f"{versions}/2.0.2"))
    assert not shows(tools, user.file(".local/share/claude/state"))


def test_a_script_brings_the_interpreter_that_it_names(user):
    user.venv("tools", base="pythons/3.12")
    user.script(".local/bin/tool", interpreter=f"{user.path}/tools/bin/python -E")
    assert shows(user.find(".local/bin"), user.path / "pythons/3.12/lib/os.py")


def test_broken_commands_and_links_to_keys_are_passed_over(user):
    user.link("bin/loop", "loop")
    user.link("bin/dangling", "nowhere")
    user.link("bin/folder", user.path / "project")
    user.link("bin/key", user.path / ".npmrc")
    user.script("bin/itself", interpreter=user.path / "bin/itself")
    os.mkfifo(user.path / "bin/pipe", 0o755)
    added = {*user.find("bin").paths} - {*user.find("missing").paths}
    assert added == {user.path / "bin", user.path.resolve() / "bin"}


def test_a_moved_manager_its_default_versions_and_own_certificates_are_found(user):
    user.shim("node", "ASDF_DATA_DIR", "moved")
    versions, authority = user.file(".tool-versions", "nodejs 22\n"), user.file("ca.pem")
    variables = {"ASDF_DATA_DIR": str(user.path / "moved"), "SSL_CERT_FILE": str(authority)}
    tools = user.find("moved/shims", **variables)
    assert tools.variables == variables
    assert all(shows(tools, path) for path in (versions, authority, user.path / "moved/versions"))


def test_mavens_settings_are_masked_only_when_they_hold_a_login(user):
    login = f"<server><password>{KEY}</password></server>"
    stock = user.file(".sdkman/candidates/maven/3.9/conf/settings.xml", f"<!--\n{login}\n-->")
    edited = user.file(".sdkman/candidates/maven/3.8/conf/settings.xml", login)
    user.script(".sdkman/candidates/maven/3.9/bin/mvn")
    tools = user.find(".sdkman/candidates/maven/3.9/bin")
    assert shows(tools, stock)
    assert not shows(tools, edited)


def test_the_system_shows_its_users_but_none_of_its_keys():
    paths = system_paths()
    assert {Path("/usr"), Path("/etc/passwd")} <= {*paths}
    private = "shadow ssh ssl/private pki/tls/private npmrc pip.conf gitconfig maven/settings.xml"
    for name in private.split():
        assert not any(map(Path("/etc", name).is_relative_to, paths)), name


def test_maven_is_not_given_a_cache_path_that_it_would_split():
    assert cache_variables(Path("/a"))["MAVEN_OPTS"] == "-Dmaven.repo.local=/a/maven"
    assert "MAVEN_OPTS" not in cache_variables(Path("/a b"))
