"""Each tool fetches from a mock with a registry's name, whose TLS the gateway opens."""

import hashlib
import io
import json
import os
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.programs import require, unavailable
from tests.support.remote import git

URL = "https://registry.npmjs.org"
TOOLS = Path(__file__).parents[2] / ".tools"
FOLDERS = ("npm/node_modules/.bin", "yarn4/node_modules/.bin", "go/bin")
POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>".format
THING = "<groupId>t</groupId><artifactId>thing</artifactId><version>1</version>"


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def python_index(world):
    info, wheel = "thing-1.0.dist-info", "thing-1.0-py3-none-any.whl"
    files = {
        "thing.py": "",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: thing\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    world.publish(f"simple/thing/{wheel}", zipped(files))


def npm_registry(world):
    package = {"name": "thing", "version": "1.0.0"}
    world.publish("thing.tgz", data := tarred({"package/package.json": json.dumps(package)}))
    dist = {"tarball": f"{URL}/thing.tgz", "shasum": hashlib.sha1(data).hexdigest()}
    listing = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package | {"dist": dist}}}
    listing |= {"name": "thing", "time": {"1.0.0": "2020-01-01T00:00:00Z"}}
    world.publish("thing", json.dumps(listing))


def cargo_index(world):
    manifest = '[package]\nname = "thing"\nversion = "1.0.0"\n'
    crate = tarred({"thing-1.0.0/Cargo.toml": manifest, "thing-1.0.0/src/lib.rs": ""})
    world.publish("config.json", json.dumps({"dl": f"{URL}/dl"}))
    world.publish("dl/thing/1.0.0/download", crate)
    entry = {"name": "thing", "vers": "1.0.0", "deps": [], "features": {}}
    world.publish("th/in/thing", json.dumps(entry | {"cksum": hashlib.sha256(crate).hexdigest()}))


def go_proxy(world):
    at, module = "a.test/thing/@v/v1.0.0", "module a.test/thing\n"
    world.publish(f"{at}.info", '{"Version": "v1.0.0"}')
    world.publish(f"{at}.mod", module)
    world.publish(f"{at}.zip", zipped({"a.test/thing@v1.0.0/go.mod": module}))


def maven_repository(world):
    world.publish("t/thing/1/thing-1.pom", POM(f"{THING}<packaging>pom</packaging>"))


def git_server(world):
    git(world.served, "init", "-b", "main", "a/thing.git")
    git(world.served / "a/thing.git", "commit", "--allow-empty", "-m", "Start")


INTO_LIB = f"--target lib --index-url {URL}/simple thing; test -e lib/thing.py"
NODE = "echo '{{}}' > package.json; {}; test -e node_modules/thing/package.json".format
MIRROR = f"<mirror><id>m</id><mirrorOf>*</mirrorOf><url>{URL}</url></mirror>"
CASES = {
    "pip": (python_index, f"{sys.executable} -m pip install {INTO_LIB}"),
    "uv": (python_index, f"uv pip install --python {sys.executable} {INTO_LIB}"),
    "npm": (npm_registry, NODE(f"npm install --audit --registry {URL} thing")),
    "pnpm": (npm_registry, NODE(f"pnpm add --registry {URL} thing")),
    "yarn": (npm_registry, NODE(f"yarn add --registry {URL} thing")),
    "yarn 4": (
        npm_registry,
        NODE(
            f"export YARN_NPM_REGISTRY_SERVER={URL} YARN_NODE_LINKER=node-modules; "
            "yarn --version | grep ^4; touch yarn.lock; yarn add thing"
        ),
    ),
    "cargo": (
        cargo_index,
        f"export CARGO_REGISTRIES_M_INDEX=sparse+{URL}/; cargo init --vcs none --name a; "
        "cargo add --registry m thing; cargo fetch",
    ),
    "go": (go_proxy, f"GOPROXY={URL} GOSUMDB=off go mod download a.test/thing@v1.0.0"),
    "mvn": (
        maven_repository,
        f"echo '<settings><mirrors>{MIRROR}</mirrors></settings>' > s.xml; "
        f"echo '{POM(f'<parent>{THING}</parent><artifactId>a</artifactId>')}' > pom.xml; "
        "mvn -B -s s.xml validate",
    ),
    "git": (git_server, "git clone https://github.com/a/thing.git; git -C thing log"),
    "curl": (lambda world: None, f"curl -fsS {URL}/hello | grep hello"),
}


def prepare(world, tool):
    """Publishes what a tool will fetch, and returns its script."""
    host, (publish, script) = world.host, CASES[tool]
    folders = [TOOLS / name for name in FOLDERS if ("yarn4" in name) == (tool == "yarn 4")]
    host.env["PATH"] = os.pathsep.join([*map(str, folders), host.env["PATH"]])
    host.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    if not shutil.which(tool.split()[0], path=host.env["PATH"]):
        unavailable(tool)
    if publish is npm_registry:
        require("node")
    publish(world)
    return f"set -e; {script}"


def forget_the_company(host):
    """Takes the mock's authority out of the variables, and returns its file."""
    trusted = host.env["SSL_CERT_FILE"]
    host.env = {k: v for k, v in host.env.items() if not re.search("CERT|CAINFO|CA_BUNDLE", k)}
    return trusted


@pytest.mark.parametrize("tool", CASES)
def test_a_tool_fetches_through_the_gateway(world, tool):
    script, host = prepare(world, tool), world.host
    # The gateway reads this variable, and of these tools only curl and pip do.
    trusted = forget_the_company(host)
    host.env["CURL_CA_BUNDLE"] = trusted

    job = world.finish(script, timeout="1m")

    assert job["state"] == "succeeded", host.log(job["id"])
    assert not job["attempts"][0]["evidence"]["network"]["refused"]
    agents = {each["headers"]["user-agent"] for each in world.requests()}
    assert agents and all(re.fullmatch(r"executor|[\w-]+/[\d.]+", each) for each in agents)


@pytest.mark.parametrize("where", ["file", "inline", "job"])
def test_a_tool_that_is_given_its_own_authority_trusts_the_gateway_too(world, where):
    script, host = prepare(world, "npm"), world.host
    trusted = forget_the_company(host)
    lines = {"file": f"cafile={trusted}", "inline": f"ca={json.dumps(Path(trusted).read_text())}"}
    (host.user_home / ".npmrc").write_text(lines.get(where, ""))
    env = {"npm_config_cafile": trusted} if where == "job" else {}
    host.env |= {"CURL_CA_BUNDLE": trusted} if env else {}
    host.configure(sandbox="all", allow_hosts=["registry.test"])

    job = world.finish(f"{script}; npm view --registry https://registry.test thing", env=env)

    assert job["state"] == "succeeded", host.log(job["id"])


@pytest.mark.parametrize(
    ("tool", "write", "name"),
    [
        ("git", "git -C thing push origin HEAD:refs/heads/new", "github.com"),
        (
            "npm",
            f"cd node_modules/thing; npm publish -f --registry {URL} --{URL[6:]}/:_authToken=a",
            "registry.npmjs.org",
        ),
    ],
    ids=["push", "publish"],
)
def test_a_tool_cannot_upload_and_the_cause_says_what_would_let_it(world, tool, write, name):
    job = world.finish(f"{prepare(world, tool)}; {write}", timeout="1m")

    assert job["attempts"][0]["evidence"]["network"]["refused"] == [f"{name}:443"]
    assert f'allow_hosts = ["{name}"]' in job["error_message"]
    assert "was refused, since it " in world.host.log(job["id"])
    assert not [each for each in world.requests() if re.search("^PUT|receive", each["line"])]
