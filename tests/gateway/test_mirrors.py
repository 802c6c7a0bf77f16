"""A job only downloads from the user's mirrors, and each kind of mirror serves it."""

import base64
import ssl

import h11
import pytest
import trustme

from executor.gateway import java_stores, reads
from executor.gateway.authority import AUTHORITY, authority_for
from executor.gateway.mirror_access import MirrorAccess
from executor.gateway.rules import Target
from tests.sandbox.test_walls import got, probing
from tests.support.world import MUTUAL, OTHER, PUBLIC, UNKNOWN

MIRRORS = [
    *("https://registry.test", f"https://{PUBLIC}:{OTHER}", "http://registry.test"),
    *("http://mirror.test:8081", f"https://localhost:{OTHER}", f"https://127.0.0.1:{OTHER}"),
]


def passing(world, probes, **env):
    job = world.finish(probing({k: f"curl -fsS {v}" for k, v in probes.items()}), env=env)
    return got(world.host.log(job["id"]))


def test_a_mirror_is_only_read_at_any_address_and_port(world):
    (world.host.user_home / ".npmrc").write_text(f"registry={MIRRORS[0]}\n")
    kinds = {"get": "", "put": "-X PUT -d a", "front": "-H 'Host: cdn.test'"}
    probes = {
        f"{kind}{n}{len(way)}": f"{options} {way} {url}/hello"
        for kind, options in kinds.items()
        for n, url in enumerate(MIRRORS)
        for way in ("", "--noproxy '*'")
    }
    passed = passing(world, probes, PIP_EXTRA_INDEX_URL=" ".join(MIRRORS[1:]))
    assert passed == {name for name in probes if name.startswith("get")}
    assert {each["line"] for each in world.requests()} == {"GET /hello"}


def test_a_mirror_in_allow_hosts_is_a_tunnel(world):
    world.host.configure(sandbox="all", allow_hosts=["registry.test"])
    assert passing(world, {"post": f"-d a {MIRRORS[0]}/a"}, GOPROXY=MIRRORS[0]) == {"post"}


@pytest.mark.parametrize("setting", ["cafile={}", "strict-ssl=false", ""])
def test_a_public_mirror_is_verified_as_the_users_settings_say(world, setting):
    url, home = f"https://registry.test:{UNKNOWN}", world.host.user_home
    world.other_authority.cert_pem.write_to_path(file := home / "mirror-ca.pem")
    (home / ".npmrc").write_text(f"registry={url}\n{setting.format(file)}\n")
    passed = passing(world, {"get": f"-k {url}/hello", "post": f"-k -d a {url}/a"})
    assert passed == ({"get"} if setting else set())


def test_a_mirror_that_needs_a_certificate_which_the_gateway_lacks_must_be_allowed(world):
    pem = world.other_authority.issue_cert("job.test").private_key_and_cert_chain_pem.bytes()
    urls = {name: f"https://{name}.test:{MUTUAL}" for name in ("inner", "registry")}
    probes = probing({name: f"curl -fsS -E /tmp/own {url}/hello" for name, url in urls.items()})
    script = f"echo {base64.b64encode(pem).decode()} | base64 -d >/tmp/own; {probes}"
    job = world.finish(f"{script}; false", env=(env := {"GOPROXY": ",".join(urls.values())}))
    assert got(log := world.host.log(job["id"])) == set()
    assert "lacks a certificate" in log
    assert "allow_hosts" in job["error_message"] and f"inner.test:{MUTUAL}" in job["error_message"]

    world.host.configure(sandbox="all", allow_hosts=[f"inner.test:{MUTUAL}"])
    assert got(world.host.log(world.finish(script, env=env)["id"])) == {"inner"}


def test_the_gateway_shows_the_certificate_and_passes_the_login_that_a_job_was_given(world):
    pem = world.other_authority.issue_cert("job.test").private_key_and_cert_chain_pem.bytes()
    url = f"https://registry.test:{MUTUAL}/hello"
    probes = {"given": f"-u me:given {url}", "own": f"-u me:own {url}", "post": f"-d a {url}"}
    env = {"GOPROXY": url, "IDENTITY": pem.decode(), "NPM_TOKEN": "given"}
    assert passing(world, probes, **env) == {"given", "own"}
    logins = [each["headers"].get("authorization") for each in world.requests()]
    assert logins == ["Basic bWU6Z2l2ZW4=", None]


@pytest.mark.parametrize("secret", ["pw", "me:pw", "https://me:pw@a.test/", "login me password pw"])
def test_a_secret_is_a_login_in_any_of_its_forms(secret):
    logins = MirrorAccess(secrets=[secret], given={"MODE": "own"}).logins()
    assert b"Basic " + base64.b64encode(b"me:pw") in logins
    assert b"Basic " + base64.b64encode(b"pw:own") not in logins
    assert b"Bearer own pw" not in logins


@pytest.mark.parametrize(
    "settings",
    [
        "trusted-host =\n  b.test\n  a.test\nindex-url = https://c.test",
        '"allow-insecure-host" = ["b.test", "https://a.test"]',
        "UV_INSECURE_HOST=b.test a.test:443",
        "strict-ssl=false\n@a:registry=https://a.test/\nindex-url = https://c.test",
    ],
)
def test_only_the_mirror_that_a_setting_covers_goes_unverified(settings):
    access = MirrorAccess(settings=settings)
    modes = [access.context_for(Target(host, 443)).verify_mode for host in ("a.test", "c.test")]
    assert modes == [ssl.CERT_NONE, ssl.CERT_REQUIRED]


def test_a_jvms_store_vouches_for_a_mirror():
    der = ssl.PEM_cert_to_DER_cert(trustme.CA().cert_pem.bytes().decode())
    store = java_stores.with_authority(java_stores.JKS + bytes(24), "a", der)
    context = MirrorAccess(stores=[(store, "a")]).context_for(Target("a.test", 443))
    assert der in context.get_ca_certs(binary_form=True)


@pytest.mark.parametrize("rest", ["/git-upload-pack", "/-/npm/v1/security/advisories/bulk"])
def test_a_fetch_or_an_audit_passes_below_a_mirrors_own_path_and_no_other(rest):
    request = h11.Request(method="POST", target="/", headers=[("host", "a.test")])
    assert reads.judge(request, "a.test", f"/api/ours{rest}", (), ["/api/ours"]).headers
    with pytest.raises(reads.NotARead):
        reads.judge(request, "a.test", f"/api/theirs{rest}", (), ["/api/ours"])


def test_an_authority_is_made_only_for_a_mirror_that_the_supervisors_does_not_cover():
    assert authority_for(frozenset()) is AUTHORITY
    assert authority_for(frozenset({"a.test"})).hosts == AUTHORITY.hosts | {"a.test"}


def test_a_private_mirror_whose_authority_no_setting_names_is_refused(world):
    url = f"https://inner.test:{UNKNOWN}"
    assert passing(world, {"get": f"-k {url}/hello"}, GOPROXY=url) == set()
    assert world.requests() == []
