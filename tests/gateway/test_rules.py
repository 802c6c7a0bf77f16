"""Which names and addresses are allowed, judged with no connection to any of them."""

from ipaddress import ip_address

import pytest

from executor.config.network import HostPattern, explain_refusals
from executor.gateway.mirrors import mirrors_of_user
from executor.gateway.rules import Reach, Rules, Target, reach_needed
from executor.gateway.upstream import proxy_for
from executor.model.errors import InputError

OWN = {ip_address("12.0.0.1"), ip_address("2600::1")}
ADDRESSES = {
    Reach.PUBLIC: "11.0.0.1 2600::2 ::ffff:11.0.0.1 64:ff9b::11.0.0.1",
    Reach.PROXIED: "198.18.0.1 192.0.2.1 203.0.113.1",
    Reach.PRIVATE: """10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 192.0.0.192 240.0.0.1
        fd12::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: ::10.0.0.1""",
    Reach.ANYWHERE: """127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 169.254.169.254 fe80::1 224.0.0.1
        ::ffff:127.0.0.1 64:ff9b::169.254.169.254 fd00:ec2::254 168.63.129.16 100.100.100.200
        12.0.0.1 ::ffff:12.0.0.1 2600::1""",
}


@pytest.mark.parametrize("reach", ADDRESSES)
def test_an_address_needs_the_reach_of_its_kind_however_it_is_written(reach):
    found = {text: reach_needed(ip_address(text), OWN) for text in ADDRESSES[reach].split()}
    assert found == dict.fromkeys(found, reach)


@pytest.mark.parametrize(
    ("url", "reach"),
    [
        ("https://PyPI.org./simple", Reach.PROXIED),
        ("https://pypi.org:22", Reach.NOWHERE),
        ("https://pypi.org.evil.test", Reach.NOWHERE),
        ("https://pypi.org@evil.test", Reach.NOWHERE),
        ("https://a.b.corp.test", Reach.PRIVATE),
        ("https://evilcorp.test", Reach.NOWHERE),
        ("https://corp.test", Reach.NOWHERE),
        ("https://nexus.test:8081", Reach.ANYWHERE),
        ("https://nexus.test", Reach.NOWHERE),
    ],
)
def test_a_name_earns_the_reach_of_the_list_that_it_is_on(url, reach):
    named = [*map(HostPattern.parse, ["*.corp.test", "Nexus.test:8081"])]
    assert Rules(listed=[HostPattern("pypi.org")], named=named).reach(Target.in_url(url)) is reach


@pytest.mark.parametrize(
    "setting",
    [{"allow_hosts": [text]} for text in ("*", "https://a.test", "a.test:0", "a.*.test", "a b")]
    + [{"forward_ports": [70000]}, {"network": "open"}],
)
def test_a_bad_setting_is_refused_by_name(host, setting):
    host.configure(**setting)
    with pytest.raises(InputError, match=next(iter(setting))):
        _ = host.settings


def test_the_lines_that_a_cause_gives_are_valid_settings(host):
    cause = explain_refusals(["a.test:443", "a.test:80", "[2600::2]:8443", "localhost:6379"])
    host.configure("\n".join(cause.split("`")[1::2]))
    assert host.settings.allow_hosts == ["a.test", "[2600::2]:8443"]
    assert host.settings.forward_ports == [6379]


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("corp.test", "a.corp.test", True),
        ("x, .corp.test", "corp.test", True),
        ("corp.test", "evilcorp.test", False),
        ("corp.test:443", "corp.test", True),
        ("corp.test:80", "corp.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("*", "a.test", True),
        ("", "localhost", True),
    ],
)
def test_no_proxy_is_honoured(no_proxy, host, is_direct):
    env = {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy}
    assert (proxy_for(Target(host, 443), "https", env) is None) == is_direct


def test_mirrors_are_found_where_each_tool_keeps_them_and_nothing_else_is(tmp_path):
    files = {
        ".config/pip/pip.conf": "[global]\nproxy = http://no.test\n# index-url = http://no.test\n"
        "extra-index-url =\n  https://pip1.test/simple\n  https://u:p@pip2.test\n",
        ".npmrc": "@corp:registry=https://npm.test/\nhttps-proxy=http://no.test\n",
        ".yarnrc.yml": 'npmScopes:\n  corp:\n    npmRegistryServer: "https://yarn.test"\n',
        ".config/uv/uv.toml": '[[index]]\nurl = "https://uv.test/simple"\n',
        ".cargo/config.toml": '[source.m]\nregistry = "sparse+https://cargo.test/"\n',
        ".cargo/config": "not toml",
        ".config/go/env": "GOPROXY=https://go1.test|https://go2.test,direct\n",
        ".m2/settings.xml": '<settings xmlns="urn:x"><!-- <url>http://no.test</url> --><mirrors>'
        "<mirror><url>https://maven.test</url></mirror>"
        "<mirror><url>http://no.test</url><blocked>true</blocked></mirror></mirrors></settings>",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    env = {"HOME": str(tmp_path), "UV_INDEX": "a=https://env.test", "OTHER_URL": "http://no.test"}

    hosts = {Target.in_url(url).host for url in mirrors_of_user(env)}

    expected = "pip1 pip2 npm yarn uv cargo go1 go2 maven env"
    assert {name[:-5] for name in hosts if name.endswith(".test")} == set(expected.split())
