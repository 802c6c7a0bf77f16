"""What a sandboxed job reaches under each setting, and what it is told of the rest."""

import pytest

from tests.sandbox.test_walls import got, probing, repo_table
from tests.support.agents import agent_table

URLS = {
    "registry": "https://pypi.org",
    "plain-registry": "http://pypi.org",
    "public": "https://cdn.test",
    "private": "https://inner.test",
    "private-registry": "https://rubygems.org",
    "own": "https://own.test",
    "loopback-name": "https://loop.test",
    "port": "http://localhost:8081",
    "mirror": "http://mirror.test:8081",
    "address": "http://10.0.0.1:8081",
}
REGISTRY = {"registry", "plain-registry"}


def fetching(who="worker"):
    """Tries each URL by the proxy variables, and again as a client that ignores them."""
    proxied = {name: f"curl -fsS {url}/hello" for name, url in URLS.items()}
    direct = {name: f"{line} --noproxy '*'" for name, line in proxied.items()}
    return f"{probing(proxied, who)}; {probing(direct, f'direct-{who}')}"


def reached(world, job, who="worker"):
    log = world.host.log(job["id"])
    assert got(log, who) == got(log, f"direct-{who}"), log
    return got(log, who)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, REGISTRY),
        ({"network": "none"}, set()),
        ({"network": "public"}, REGISTRY | {"public"}),
        ({"network": "host"}, set(URLS)),
        ({"allow_hosts": ["*.test"]}, REGISTRY | {"public", "private"}),
        (
            {
                "network": "none",
                "allow_hosts": ["loop.test", "mirror.test:8081", "10.0.0.1:8081"],
                "forward_ports": [8081],
            },
            {"loopback-name", "mirror", "address", "port"},
        ),
    ],
    ids=["default", "none", "public", "host", "pattern", "named"],
)
def test_a_job_reaches_what_its_settings_allow_and_no_more(world, settings, expected):
    world.host.configure(sandbox="all", **settings)
    job = world.finish(fetching())
    assert job["state"] == "succeeded", job["error_message"]
    assert reached(world, job) == expected


def test_only_setup_on_the_base_reaches_any_public_host(world, remote):
    table = repo_table("r", remote, allow_hosts=["inner.test"])
    setup = f"if test -e new; then {fetching('later')}; else {fetching('setup')}; fi"
    table += f"setup = ['''{setup}''']\n{agent_table('a', argv=['touch', 'new'])}"
    world.host.configure(table)

    job = world.finish(repo="r", agent="a", prompt="go", checks=[fetching("check")])

    assert job["state"] == "succeeded", job["error_message"]
    assert reached(world, job, "setup") == REGISTRY | {"private", "public"}
    assert reached(world, job, "later") == reached(world, job, "check") == REGISTRY | {"private"}


def test_the_mirrors_of_the_user_and_of_a_local_job_need_no_setting(world):
    (world.host.user_home / ".npmrc").write_text("registry=https://inner.test/npm/\n")
    job = world.finish(fetching(), env={"PIP_INDEX_URL": "http://mirror.test:8081/simple"})
    assert reached(world, job) == REGISTRY | {"private", "mirror"}


def test_an_mcp_address_is_forwarded_to_the_worker_alone(world, remote):
    script = world.host.folder / "claude"
    script.write_text(f"#!/bin/sh\ncase $1 in --version|auth) exit;; esac\n{fetching()} >&2\n")
    script.chmod(0o755)
    mcp = {"docs": {"url": "http://localhost:8081/mcp"}}
    table = agent_table(
        "a", kind="claude", argv=[str(script)], mcp=mcp, env={"ANTHROPIC_API_KEY": "made-up-key"}
    )
    world.host.configure(f"{table}{repo_table('r', remote)}setup = ['''{fetching('setup')} ''']\n")
    job = world.finish(repo="r", agent="a", prompt="go")
    assert "worker-got:port" in world.host.log(job["id"]), job
    assert "port" not in reached(world, job, "setup")


def test_a_failure_after_refusals_names_them_with_the_line_that_allows_them(world):
    script = (
        "curl -sS http://cdn.test/ https://cdn.test:8443 || curl --noproxy '*' https://own.test"
    )
    job = world.finish(script)

    refused = job["attempts"][0]["evidence"]["network"]["refused"]
    assert refused == ["cdn.test:80", "cdn.test:8443", "own.test:443"]
    assert 'allow_hosts = ["cdn.test", "cdn.test:8443", "own.test"]' in job["error_message"]
    assert job["attempts"][0]["evidence"]["phases"]["work"] < 5


def test_a_check_that_is_refused_on_the_base_too_is_not_blamed_on_the_base(world, remote):
    table = repo_table("r", remote, checks=["curl -fsS https://cdn.test/hello"])
    world.host.configure(table + agent_table("a", argv=["touch", "new"]))

    job = world.finish(repo="r", agent="a", prompt="go")

    assert job["error_kind"] == "check_failed"
    assert 'allow_hosts = ["cdn.test"]' in job["error_message"]
    assert job["attempts"][0]["evidence"]["verification"]["checks"][0]["passed_on_base"] is None


@pytest.mark.parametrize("url", ["http://localhost:8081", "http://inner.test:8081"])
def test_a_refusal_that_the_gateway_cannot_see_is_explained_too(world, remote, url):
    table = repo_table("r", remote, checks=[f"curl -fsS --noproxy '*' {url}/hello"])
    world.host.configure(table + agent_table("a", argv=["touch", "new"]))

    job = world.finish(repo="r", agent="a", prompt="go")

    assert "forward_ports" in job["error_message"]
    assert "allow_hosts" in job["error_message"]


@pytest.mark.parametrize(
    ("settings", "said", "explained"),
    [
        ({"sandbox": "all"}, "connect ECONNREFUSED", True),
        ({"sandbox": "all"}, "2 tests failed", False),
        ({"sandbox": "all", "network": "host"}, "Connection refused", False),
        ({"sandbox": "agents"}, "Connection refused", False),
    ],
)
def test_only_a_failed_connection_in_its_own_network_is_put_down_to_that(
    sandboxed, settings, said, explained
):
    sandboxed.configure(**settings)
    job = sandboxed.finish(f"echo {said}; false")
    assert ("forward_ports" in job["error_message"]) is explained
