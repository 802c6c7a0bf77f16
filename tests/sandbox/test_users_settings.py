"""What the user's shell has, a sandbox has too, and logins reach only trusted setup."""

import json
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from executor.sandbox.registry_settings import read_registry_settings
from tests.support.agents import agent_table
from tests.support.programs import require

KEY, OTHER = "made-up-key-5c1e9a", "unrelated-7d20b4"
URL, PLAIN = f"https://me:{KEY}@mirror.example/x", "https://mirror.example/x"
MAVEN = f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
<localRepository>/{OTHER}</localRepository>
<mirrors><mirror><id>a</id><mirrorOf>*</mirrorOf><url>{URL}</url></mirror></mirrors>
<servers><server><id>a</id><password>${{env.KEY}}</password></server></servers>
<profiles><profile><properties><gpg>{OTHER}</gpg></properties></profile></profiles></settings>"""
YARN = f"""npmRegistryServer: "{URL}"\nglobalFolder: /{OTHER}\nnpmAuthToken: >\n  {KEY}
npmScopes:\n  a:\n    npmAuthToken: "${{KEY}}"\n  b: {{npmAuthIdent: "{KEY}"}}\n"""
FILES = {
    ".npmrc": f"registry={URL}\n  mine={OTHER}\n//mirror.example/:_authToken=${{KEY}}\n",
    ".yarnrc": f'registry "{URL}"\nmine "{OTHER}"\n',
    ".yarnrc.yml": YARN,
    ".config/pip/pip.conf": f"[global]\nextra-index-url =\n  {URL}\nproxy =\n  http://{OTHER}\n",
    ".config/uv/uv.toml": f"cache-dir = '/{OTHER}'\n[[index]]\nurl = '{URL}'\ndefault = true\n",
    ".config/go/env": f"GOPROXY={URL},direct\nGOBIN=/{OTHER}\n",
    ".m2/settings.xml": MAVEN,
    ".cargo/config.toml": f"env.A = '{OTHER}'\n[registries.a]\nindex = '{PLAIN}'\ntoken = '{KEY}'",
}


def write(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)


@pytest.fixture
def shop(host, remote):
    require("bwrap")

    def configure(more="", sandbox="all"):
        host.configure(f"[repos.shop]\nurl = '{remote.url}'\n{more}\n", sandbox=sandbox)

    configure()
    return configure


def succeeds(host, script, **job):
    done = host.finish(script, repo="shop", max_attempts=1, **job)
    assert done["state"] == "succeeded", (done["error_message"], host.log(done["id"]))
    return host.log(done["id"])


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("with_logins", [False, True])
def test_a_copy_has_the_mirror_a_login_only_if_asked_and_nothing_else(tmp_path, name, with_logins):
    write(tmp_path, {name: FILES[name]})
    found = read_registry_settings({"HOME": str(tmp_path), "KEY": KEY}, with_logins=with_logins)
    text = found.in_home.get(name) or found.in_system[f"/{name}"]
    assert "mirror.example/x" in text
    assert (KEY in text, OTHER in text) == (with_logins, False)
    assert KEY in found.logins[str(tmp_path / name)]
    if name.endswith(".toml"):
        assert tomllib.loads(text)


def test_only_the_logins_of_mirrors_are_taken_from_netrc(tmp_path):
    netrc = f"machine mirror.example login me password {KEY}\nmachine b login me password {OTHER}"
    write(tmp_path, {".netrc": netrc, ".npmrc": f"registry={PLAIN}", ".m2/settings.xml": "<"})
    env = {"HOME": str(tmp_path)}
    assert ".netrc" not in read_registry_settings(env, with_logins=False).in_home
    copy = read_registry_settings(env, with_logins=True).in_home[".netrc"]
    assert copy == f"machine mirror.example login me password {KEY}\n"


def test_npm_uses_the_users_mirror_and_only_trusted_setup_logs_in(host, shop):
    require("npm")
    seen = []

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path.rpartition("/")[2], self.headers["Authorization"]))
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"//127.0.0.1:{server.server_port}/"
        write(host.user_home, {".npmrc": f"registry=http:{address}\n{address}:_authToken={KEY}\n"})
        ask = "npm view --no-update-notifier {} || :; cat ~/.npmrc".format
        shop(f"setup = ['{ask('setup')}']\nchecks = ['{ask('check')}']")
        log = succeeds(host, None, type="gate_qualification")
        server.shutdown()

    assert seen == [("setup", f"Bearer {KEY}"), ("check", None)]
    assert KEY not in log


@pytest.mark.parametrize("sandbox", ["off", "all"])
def test_variables_and_local_packages_apply_with_logins_for_setup_alone(host, shop, sandbox):
    write(host.user_home, {"my wheels/a.whl": "", ".pip/pip.conf": "[a]\nfind-links = ~/my wheels"})
    host.env |= {"PIP_INDEX_URL": URL, "YARN_NPM_AUTH_TOKEN": KEY}
    given = "$PIP_INDEX_URL$YARN_NPM_AUTH_TOKEN"
    shop(f"setup = ['echo {given}; test $(echo {given} | wc -c) = {len(URL + KEY) + 1}']", sandbox)
    log = succeeds(host, f"test {given} = {PLAIN}; test -e '{host.user_home}/my wheels/a.whl'")
    assert KEY not in log


def test_downloaded_toolchains_are_there_and_a_job_can_add_its_own(host, shop):
    folders = {
        "UV_PYTHON_INSTALL_DIR": (".local/share/uv/python", "cpython-3.13/bin/python"),
        "PLAYWRIGHT_BROWSERS_PATH": (".cache/ms-playwright", "chromium-1/chrome-linux/chrome"),
        "COREPACK_HOME": (".cache/node/corepack", "v1/pnpm/9.0.0/.corepack"),
    }
    write(host.user_home, {f"{root}/{file}": "" for root, file in folders.values()})
    tries = (f'test -e "${n}/{file}"; mkdir "${n}/new"' for n, (_, file) in folders.items())
    succeeds(host, "; ".join([*tries, "touch /var/tmp/mine"]))
    assert not [*host.user_home.rglob("new")]


def test_the_systems_chromium_starts(host, shop):
    succeeds(host, f"{require('chromium')} --version")


@pytest.mark.parametrize("sandbox", ["off", "all"])
def test_another_repository_is_readable_at_its_default_branch(host, shop, make_remote, sandbox):
    library = make_remote({"api/spec": "1"})
    shop(f"read_repos = ['lib']\n[repos.lib]\nurl = '{library.url}'", sandbox)
    succeeds(host, 'test $(cat "$EXECUTOR_REPOS/lib/api/spec") = 1')
    library.commit({"api/spec": "2"})
    unwritable = "! touch spec" if sandbox == "all" else "test $(stat -c %a spec) = 444"
    succeeds(host, f'cd "$EXECUTOR_REPOS/lib/api"; test $(cat spec) = 2; {unwritable}')


def test_a_repository_to_read_must_be_in_the_settings(host, shop):
    shop("read_repos = ['lib']")
    assert "there is no [repos.lib]" in host.run("executor", "doctor", code=2).stdout


def test_a_red_base_is_blamed_only_after_what_the_sandbox_withheld(host, shop):
    write(host.user_home, {"data/a.csv": "", ".npmrc": FILES[".npmrc"]})
    host.env["SHOP_REGION"] = "north"
    check = f"cat {host.user_home}/data/a.csv; no-such-tool; : ${{SHOP_REGION?}}"
    shop(f"checks = ['{check}']\n" + agent_table("mine", argv=["sh", "-c", "cat > new"]))
    done = host.finish(repo="shop", agent="mine", prompt="go")
    withheld = done["error_message"].partition("If it fails in your own shell too")[0]
    assert done["error_kind"] == "base_red"
    for named in ("data/a.csv, which `mounts`", "SHOP_REGION", ".npmrc", "has no no-such-tool"):
        assert named in withheld


def test_doctor_tries_the_database_and_the_programs_that_the_settings_name(host, shop):
    (admin := host.folder / "admin").write_text(f"postgresql://me@/none?host={host.folder}")
    admin.chmod(0o600)
    shop(f"database.admin_url_file = '{admin}'\n[[notify]]\ncommand = ['no-such-tool']")

    def faults():
        findings = json.loads(host.run("executor", "doctor", "--json", code=1).stdout)
        return {each["subject"]: each["text"] for each in findings if each["health"] == "fault"}

    stopped = faults()
    assert "Check that the server is up" in stopped["database shop"]
    assert "no-such-tool" in stopped["notify"]
    write(host.folder, {"broken/psycopg.py": "raise ImportError('absent')"})
    host.env["PYTHONPATH"] = str(host.folder / "broken")
    assert "psycopg cannot be imported" in faults()["database shop"]
