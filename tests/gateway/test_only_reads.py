"""A job downloads from a registry, and can send it nothing that an account of its own would get."""

import json
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import h11
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from executor.gateway import java_stores, reads
from executor.gateway.authority import AUTHORITY
from tests.gateway.test_bad_input import mutations
from tests.sandbox.test_walls import command, got, probing
from tests.support.programs import require

OID = "a" * 64
BATCH = "https://github.com/a/b.git/info/lfs/objects/batch"
WRITES = {
    "put": "-T /etc/passwd https://pypi.org/a",
    "post": "-d a https://pypi.org/legacy/",
    "plain": "-d a http://pypi.org/legacy/",
    "plain-tunnel": "--proxytunnel -d a http://pypi.org/legacy/",
    "body": "-X GET -d a https://pypi.org/hello",
    "front": "-H 'Host: cdn.test' https://pypi.org/hello",
    "plain-front": "-H 'Host: cdn.test' http://pypi.org/hello",
    "lfs": f"""-d '{{"operation": "upload", "objects": []}}' {BATCH}""",
    "bucket": "https://storage.googleapis.com/theirs/a",
    "mirror": "-T /etc/passwd https://npm.pkg.github.com/a",
}


def test_only_a_read_reaches_a_registry_even_one_that_is_named_as_a_mirror(world):
    world.host.env["PIP_INDEX_URL"] = "https://pypi.org/simple"
    (world.host.user_home / ".npmrc").write_text("@a:registry=https://npm.pkg.github.com\n")
    ask = "curl -so /dev/null -w '%{http_code} '"
    lines = [f"{ask} {each} {way}" for each in WRITES.values() for way in ("", "--noproxy '*'")]

    job = world.finish("; ".join([*lines, "curl -s -d a https://pypi.org/a"]))

    log = world.host.log(job["id"])
    assert log.count("403 ") == len(lines), log
    assert "may only download from pypi.org. POST /a was refused" in log
    assert 'allow_hosts = ["pypi.org"]' in log
    assert world.requests() == []


def test_a_refused_upload_is_in_the_log_whatever_its_host_refused_before(world):
    script = """curl -so /dev/null -u me:pw 'https://github.com/a/b/archive/[1-9]' >/dev/null
        curl -so /dev/null https://github.com/a/b/info/refs?service=git-receive-pack
        curl -so /dev/null -X PUT https://github.com/a/b/raw/c"""

    log = world.host.log(world.finish(script)["id"])

    assert log.count("went without its login") == 1
    assert "GET /a/b/info/refs was refused, since it begins a push" in log
    assert "PUT /a/b/raw/c was refused" in log


@pytest.mark.parametrize("settings", [{"allow_hosts": ["pypi.org"]}, {"network": "public"}])
def test_a_host_that_the_operator_allows_stays_a_tunnel(world, settings):
    world.host.configure(sandbox="all", **settings)
    world.finish(f"curl -fsS -H 'Authorization: mine' {WRITES['post']}")
    [asked] = world.requests()
    assert (asked["body"], asked["headers"]["authorization"]) == ("a", "mine")


def test_a_read_goes_without_what_the_job_added_and_keeps_its_connection(world):
    world.publish("large", random.Random(0).randbytes(3_000_000))
    added = "-u me:pw -b a=b -A 'pip/1.2 {more}' -H 'X-More: a' -H 'Upgrade: websocket'"
    urls = "https://pypi.org/large https://pypi.org/hello https://pypi.org/large"
    job = world.finish(
        f"curl -fsS {added} -w '%{{stderr}}made %{{num_connects}};' {urls} | wc -c; "
        f"curl -sI {urls} | grep -c '200 OK'; curl -s -u me:pw https://github.com/a/b/archive/c"
    )

    assert "made 1;made 0;made 0;6000006\n3\n" in world.host.log(job["id"])
    asked = world.requests()[:3]
    expected = {"host": "pypi.org", "accept": "*/*", "user-agent": "pip/1.2"}
    assert [each["headers"] for each in asked] == [expected] * 3
    assert len({each["port"] for each in asked}) == 1
    # What fails without its login is put down to the sandbox.
    assert job["attempts"][0]["evidence"]["network"]["refused"] == ["github.com:443"]


def test_a_login_that_a_registry_gave_out_is_passed_on(world):
    world.publish("token", '{"token": "anonymous"}')
    world.publish("private", "")
    action = {"download": {"header": {"Authorization": "RemoteAuth given"}}}
    world.publish(BATCH.split("/", 3)[3], json.dumps({"objects": [{"actions": action}]}))
    objects = [{"oid": OID, "size": 1}]
    batch = json.dumps({"operation": "download", "objects": objects, "more": "data"})
    private = "curl -fs -H 'Authorization: Bearer anonymous' https://pypi.org/private"
    probes = {"early": private, "token": "curl -fs https://pypi.org/token", "late": private}
    probes["batch"] = f"curl -fs -d '{batch}' {BATCH}"
    probes["object"] = "curl -fs -H 'Authorization: RemoteAuth given' https://pypi.org/hello"

    job = world.finish(probing(probes))

    assert got(world.host.log(job["id"])) == set(probes) - {"early"}
    *_, batch, download = world.requests()
    assert json.loads(batch["body"]) == {"operation": "download", "objects": objects}
    assert download["headers"]["authorization"] == "RemoteAuth given"


def test_gos_services_are_not_sent_to_a_strangers_server(world):
    world.publish("known.test/a/@v/v1.mod", "")
    modules = {"known": "known.test/a", "new": "new.test/a", "forge": "github.com/a/b"}
    for module in modules.values():
        world.publish(f"lookup/{module}@v1", "")
    ask = "curl -fs https://sum.golang.org/lookup/{}@v1".format
    script = probing({name: ask(module) for name, module in modules.items()})

    job = world.finish(f"{script}; curl -s https://proxy.golang.org/new.test/a/@v/list")

    assert got(world.host.log(job["id"])) == {"known", "forge"}
    of_new = [each["headers"] for each in world.requests() if "new.test" in each["line"]]
    assert [each.get("disable-module-fetch") for each in of_new] == ["true", "true"]


def test_a_registry_that_does_not_verify_is_not_asked(world):
    trustme.CA().cert_pem.write_to_path(world.host.env["SSL_CERT_FILE"])
    job = world.finish("curl -sk https://pypi.org/hello")
    assert "does not trust the server" in world.host.log(job["id"])
    assert world.requests() == []


def test_a_client_with_only_authorities_of_its_own_counts_as_refused(world):
    own = "import ssl, socket; ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket("
    own += "socket.create_connection(('pypi.org', 443)), server_hostname='pypi.org')"
    job = world.finish(f"{command(sys.executable, '-ISc', own)}; curl -I https://pypi.org; false")
    assert 'allow_hosts = ["pypi.org"]' in job["error_message"]
    assert "did not trust the gateway's certificate" in world.host.log(job["id"])


def test_a_job_is_shown_no_key_and_no_file_that_it_names_as_an_authority(sandboxed):
    trustme.CA().cert_pem.write_to_path(unshown := sandboxed.user_home / "unshown.pem")
    line = unshown.read_text().splitlines()[2]
    script = f"test -s $SSL_CERT_FILE && ! grep -rF -e PRIVATE -e '{line}' /run/executor-trust"
    job = sandboxed.finish(script, env={"SSL_CERT_FILE": str(unshown), "PIP_CERT": "/dev/zero"})
    assert job["state"] == "succeeded", sandboxed.log(job["id"])


def test_issuing_a_certificate_imports_nothing():
    script = (
        "import sys, executor.attempt.network, executor.gateway.authority as a\n"
        "before = set(sys.modules); a.AUTHORITY.context_for('pypi.org')\n"
        "assert set(sys.modules) == before, set(sys.modules) - before"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("password", [None, b"changeit"])
def test_a_pkcs12_store_keeps_its_authorities_and_gains_ours(tmp_path, password):
    company = x509.load_pem_x509_certificate(trustme.CA().cert_pem.bytes())
    plain, locked = serialization.NoEncryption(), serialization.BestAvailableEncryption(b"changeit")
    store = pkcs12.serialize_key_and_certificates(
        None, None, None, [company], locked if password else plain
    )
    (file := tmp_path / "store").write_bytes(
        java_stores.with_authority(store, "changeit", AUTHORITY.der)
    )
    keytool = Path(require("java")).resolve().with_name("keytool")
    argv = [keytool, "-list", "-storetype", "pkcs12", "-storepass", "changeit", "-keystore", file]
    assert subprocess.check_output(argv, text=True).count("trustedCertEntry") == 2


def judge(method, url, **headers):
    host, _, path = url.partition("/")
    request = h11.Request(method=method, target="/", headers=[("host", host), *headers.items()])
    return reads.judge(request, host, f"/{path}", ())


@pytest.mark.parametrize(
    "line",
    [
        "GET registry.npmjs.org/@scope%2fname",
        "POST registry.npmjs.org/-/npm/v1/security/advisories/bulk",
        "GET github.com/a/b/releases/download/v1/c.tar.gz",
        "GET github.com/a/b/c?go-get=1",
        "HEAD storage.googleapis.com/proxy-golang-org-prod/a.zip?Signature=b",
    ],
)
def test_what_installs_ask_for_is_a_read(line):
    assert judge(*line.split()).headers == [(b"user-agent", b"executor")]


@pytest.mark.parametrize(
    "line",
    [
        "DELETE pypi.org/a",
        "get pypi.org/a",
        "POST pypi.org/upload/git-upload-pack",
        "POST github.com/a/b/git-upload-pack?a",
        "POST github.com/a/b/git-receive-pack",
        "GET github.com/a/b/blob/main/data",
        "GET github.com/a/b/archive/%2e%2e/blob/data",
        "GET storage.googleapis.com/dart-archive/../theirs/a",
        "GET storage.googleapis.com/dart-archive/..%5ctheirs/a",
        "GET gitlab.com/a?private%5Ftoken=b",
        pytest.param(f"GET pypi.org/{'a' * reads.LONGEST_URL}", id="long"),
    ],
)
def test_anything_else_is_not(line):
    with pytest.raises(reads.NotARead):
        judge(*line.split())


def test_any_input_to_our_own_parsers_is_taken_or_refused_cleanly():
    batch = json.dumps({"operation": "download", "objects": [{"oid": OID, "size": 1}]}).encode()
    grant = b'{"token": "a", "objects": [{"actions": {"download": {"header": {"a": "b"}}}}]}'
    for data in mutations([batch, grant], 3000):
        assert all(isinstance(each, bytes) for each in reads.logins_in(data))
        with suppress(reads.NotARead):
            assert reads.download_batch(data).startswith(b'{"operation":"download","objects":[')
    for data in mutations([b"/dart-archive/a/b?c=d"], 3000):
        with suppress(reads.NotARead):
            judge("GET", f"storage.googleapis.com/{data[1:].decode('latin-1')}")
            assert data[1:].startswith(b"dart-archive/") and b"/../" not in data.split(b"?")[0]
    for data in mutations([java_stores.JKS + bytes(30)], 200):
        assert (java_stores.with_authority(data, "a", b"ours") or b"ours").count(b"ours") == 1
