"""Only setup on trusted code writes a repository's package cache."""

import os

import pytest

from executor.sandbox import generations
from executor.sandbox.generations import MOST_LAYERS, Generations
from tests.support.programs import require

CACHE = '"$CARGO_HOME"'
LIST = f"$(ls {CACHE} 2>/dev/null | xargs)"


def put(name):
    return f"mkdir -p {CACHE}; touch {CACHE}/{name}"


def seen(host, job, who):
    lines = host.log(job["id"]).splitlines()
    return [line.split()[1:] for line in lines if line.startswith(f"{who}=")]


@pytest.fixture
def shop(host, remote):
    require("bwrap")
    remote.commit({"setup.sh": f"echo setup= {LIST}; {put('base')}\n"})
    host.configure(
        f"[repos.shop]\nurl = {remote.url!r}\nsetup = ['sh setup.sh']\n"
        f"fix = ['echo fix= {LIST}; {put('fix')}']\n"
        f"checks = ['echo check= {LIST}; {put('check')}']",
        sandbox="all",
    )
    return lambda script, **job: host.finish(script, repo="shop", **job)


def layers(host):
    return sorted(host.home.repos.glob("*/packages/layer-*"))


def test_what_a_worker_writes_reaches_neither_its_checks_nor_a_later_job(host, shop):
    edit = f"echo '{put('new')}' >> setup.sh"
    first = shop(f"echo worker= {LIST}; {put('worker')}; rm {CACHE}/base; {edit}", type="implement")
    assert first["state"] == "succeeded", host.log(first["id"])
    assert seen(host, first, "worker") == seen(host, first, "fix") == [["base"]]
    assert seen(host, first, "check")[0] == ["base", "new"]
    later = shop(f"echo worker= {LIST}; {put('worker')}")
    assert [seen(host, later, who) for who in ("setup", "worker", "check")] == [[["base"]]] * 3
    assert len(layers(host)) == 1


def test_the_cache_is_empty_where_no_overlay_can_be_mounted(host, shop):
    (tools := host.folder / "bin").mkdir()
    (tools / "mount").symlink_to(require("false"))
    assert "overlay" not in host.run("executor", "doctor").stdout
    host.env["PATH"] = f"{tools}:{host.env['PATH']}"
    assert "No overlay can be mounted" in host.run("executor", "doctor").stdout
    for _ in range(2):
        job = shop(f"{put('worker')}; touch edit", type="implement")
        assert (seen(host, job, "setup"), seen(host, job, "check")) == ([[], []], [["base"]])


def test_a_cache_that_workers_could_write_is_not_used_and_is_collected(host, shop):
    shop("true")
    [folder] = host.home.repos.iterdir()
    (folder / "cache/cargo").mkdir(parents=True)
    (folder / "cache/cargo/config.toml").touch()
    assert seen(host, shop("true"), "setup") == [["base"]]
    host.ctl("gc")
    assert not (folder / "cache").exists()
    assert seen(host, shop("true"), "setup") == [["base"]]


def test_layers_are_merged_with_their_deletions_and_then_collected(host, remote, shop):
    host.start()
    steps = [f"{put('gone')}; mkdir {CACHE}/d; touch {CACHE}/d/old", f"rm {CACHE}/gone"]
    steps.append(f"rm -r {CACHE}/d; mkdir {CACHE}/d; touch {CACHE}/d/new")
    steps += [put(number) for number in range(MOST_LAYERS - len(steps))]
    for step in steps:
        remote.commit({"setup.sh": step})
        job = shop(f"echo worker= {LIST} $(ls {CACHE}/d)")
    assert seen(host, job, "worker") == [["0", "1", "2", "3", "4", "d", "new"]]
    host.ctl("gc")
    assert len(layers(host)) == 1


def add_layer(folder, cache):
    (folder / "upper").mkdir()
    return cache.add(folder / "upper", generations.Generation(), os.urandom(4).hex())


def test_a_layer_stays_while_an_attempt_holds_it(tmp_path):
    writer, reader = Generations(tmp_path), Generations(tmp_path)
    [old] = writer.paths(add_layer(tmp_path, writer))
    reader.hold_current()
    writer.release()
    add_layer(tmp_path, writer)
    assert old.exists()
    reader.release()
    assert list(Generations(tmp_path).unused()) == [old]
    writer.release()


@pytest.mark.parametrize("flushed", [False, True])
def test_a_generation_outlasts_a_reboot_only_if_it_was_flushed(tmp_path, monkeypatch, flushed):
    cache = Generations(tmp_path)
    add_layer(tmp_path, cache)
    cache.release()
    if flushed:
        cache.flush()
    monkeypatch.setattr(generations, "boot_id", lambda: "another")
    assert bool(cache.current().layers) == flushed
