import pytest

from executor.model.errors import AttemptError
from executor.workspace.gitmodules import Declaration, admitted_url
from tests.support.remote import git


def link(parent, path, child, url=None):
    url = url or f"../../{child.path.parent.name}/remote.git"
    parent.commit({".gitmodules": f'[submodule "{path}"]\npath = {path}\nurl = {url}\n'})
    git(parent.clone, "update-index", "--add", "--cacheinfo", f"160000,{child.head('main')},{path}")
    git(parent.clone, "commit", "-qm", "Add a submodule")
    git(parent.clone, "push", "-q", parent.url, "HEAD:main")


def test_nested_submodules_are_filled_bumped_and_clean_for_the_next_job(host, make_remote):
    policy = 'setup = ["cat lib/deep/README", "mkdir -p lib/out"]\nkeep = ["lib/out/"]\n'
    top, lib = make_remote({".executor.toml": policy}), make_remote({".env.example": "", "v": "1"})
    link(lib, "deep", make_remote())
    link(top, "lib", lib)
    git(lib.clone, "config", "fetch.recurseSubmodules", "no")
    newer = lib.commit({"v": "2"})
    host.configure(slots=1)
    soil = host.submit("echo 3 > lib/v; touch lib/deep/junk", repo=top.url, branch="soil")
    bump = host.submit(
        """test -z "$(git status --porcelain)"; test ! -e lib/deep/junk; grep 1 lib/v
           git -C lib fetch origin; git config user.name; git -C lib checkout -q origin/main""",
        repo=top.url,
        branch="bump",
        checks=["grep 2 lib/v && test -f lib/.env.example"],
    )

    host.once()

    assert host.show(soil)["error_kind"] == "unfetchable", host.show(soil)["error_message"]
    assert host.show(bump)["state"] == "succeeded", host.show(bump)["error_message"]
    assert top.git("rev-parse", "bump:lib") == newer


def test_what_is_left_out_inside_a_submodule_is_named(host, make_remote):
    top = make_remote()
    link(top, "lib", make_remote())

    job = host.finish("touch new lib/.env", repo=top.url, branch="b")

    assert top.changed("b") == {"new"}
    assert job["attempts"][0]["evidence"]["left_out"] == [{"path": "lib/.env", "why": "env_file"}]


def test_nothing_kept_stands_in_for_a_source_that_a_submodule_removed(host, make_remote):
    policy = """setup = ["mkdir -p build; cp lib/* build"]
                keep = ["build/"]
                checks = ["test -e build/source"]"""
    top, lib = make_remote({".executor.toml": policy}), make_remote({"source": "", "other": ""})
    link(top, "lib", lib)
    newer = lib.commit({"source": None})

    job = host.finish(f"git -C lib checkout -q {newer}", repo=top.url, branch="b", max_attempts=1)

    assert job["error_kind"] == "check_failed"


def test_only_gitlinks_that_others_can_fetch_are_published(host, make_remote):
    top, lib, other = make_remote(), make_remote(), make_remote()
    link(top, "lib", lib)
    add = f"git -c protocol.file.allow=always submodule add -q {other.url} new"
    scripts = {
        "added": add,
        "removed": "git rm -q lib",
        "nested": "git init -q dir; touch dir/f; git -C dir add f; "
        "git -C dir -c user.name=a -c user.email=a@b commit -qm f; git add dir; git commit -qm d",
        "mended": """if [ $EXECUTOR_ATTEMPT = 1 ]; then echo edit > lib/README; exit; fi
                     cp lib/README saved; git -C lib checkout README""",
        "committed": "git -C lib commit -q --allow-empty -m mine",
        "added-edited": f"{add}; echo edit > new/README",
        "redirected": "git config -f .gitmodules submodule.lib.url -- -oops",
    }
    jobs = {
        name: host.submit(
            script, repo=top.url, branch=name, max_attempts=1 + (name == "mended"), resumable=True
        )
        for name, script in scripts.items()
    }

    host.once()

    for name in ("added", "removed", "nested", "mended"):
        assert top.head(name), host.show(jobs[name])["error_message"]
    assert top.git("rev-parse", "added:new") == other.head("main")
    assert top.changed("removed") == {".gitmodules", "lib"}
    assert top.changed("nested") == {"dir/f"}
    assert (top.changed("mended"), top.read("mended", "saved")) == ({"saved"}, "edit")
    for name in ("committed", "added-edited", "redirected"):
        assert host.show(jobs[name])["error_kind"] == "unfetchable", host.show(jobs[name])[
            "error_message"
        ]
        assert not top.head(name)


@pytest.mark.parametrize(
    ("parent", "url", "resolved"),
    [
        ("https://a.invalid/x/top.git", "../lib.git", "https://a.invalid/x/lib.git"),
        ("git@a.invalid:x/top", "../../y/lib", "git@a.invalid:y/lib"),
        ("git@a.invalid:x/top", "https://b.invalid/lib", "https://b.invalid/lib"),
        ("/srv/top", "../lib", "/srv/lib"),
    ],
)
def test_urls_resolve_against_the_repositorys_own(parent, url, resolved):
    assert admitted_url(parent, Declaration("lib", url, ""), []) == resolved


@pytest.mark.parametrize("url", ["/srv/x", "file:///srv/x", "../../../x", "x", "ext::sh", "-x", ""])
def test_a_repository_on_a_server_cannot_name_a_local_path_or_a_program(url):
    module = Declaration("lib", url, "")
    with pytest.raises(AttemptError, match="is refused"):
        admitted_url("https://a.invalid/x/top", module, [module])


def test_only_the_base_can_name_another_ssh_server():
    module = Declaration("lib", "git@b.invalid:lib", "")
    assert admitted_url("https://a.invalid/top", module, [module]) == module.url
    with pytest.raises(AttemptError, match="a new submodule"):
        admitted_url("https://a.invalid/top", module, [])
