"""Each tool fetches from a mock registry through the gateway, with no setting but its name."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.programs import require, unavailable

URL = "https://registry.test"
TOOLS = Path(__file__).parents[2] / ".tools"
FOLDERS = ("npm/node_modules/.bin", "yarn4/node_modules/.bin", "uv/bin", "go/bin")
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
    subprocess.run(["git", "init", "-q", "--bare", world.served / "thing.git"], check=True)
    world.publish("thing.git/info/refs", "")


INTO_LIB = f"--target lib --index-url {URL}/simple thing; test -e lib/thing.py"
NODE = "echo '{{}}' > package.json; {}; test -e node_modules/thing/package.json".format
MIRROR = "<mirror><id>m</id><mirrorOf>*</mirrorOf><url>http://registry.test</url></mirror>"
CASES = {
    "pip": (python_index, f"{sys.executable} -m pip install {INTO_LIB}"),
    "uv": (python_index, f"uv pip install --python {sys.executable} {INTO_LIB}"),
    "npm": (npm_registry, NODE(f"npm install --no-audit --registry {URL} thing")),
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
    "git": (git_server, f"git clone {URL}/thing.git"),
    "curl": (lambda world: None, f"curl -fsS {URL}/hello | grep hello"),
}


@pytest.mark.parametrize("tool", CASES)
def test_a_tool_fetches_through_the_gateway(world, tool):
    host, (publish, script) = world.host, CASES[tool]
    folders = [TOOLS / name for name in FOLDERS if ("yarn4" in name) == (tool == "yarn 4")]
    host.env["PATH"] = os.pathsep.join([*map(str, folders), host.env["PATH"]])
    host.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    if not shutil.which(tool.split()[0], path=host.env["PATH"]):
        unavailable(tool)
    if publish is npm_registry:
        require("node")
    publish(world)
    host.configure(sandbox="all", network="none", allow_hosts=["registry.test"])

    # The machine's own npmrc may name a cafile, which replaces the authorities in the variables.
    job = world.finish(script, env={"npm_config_cafile": host.env["SSL_CERT_FILE"]}, timeout="1m")

    assert job["state"] == "succeeded", host.log(job["id"])
