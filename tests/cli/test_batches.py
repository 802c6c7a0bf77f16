"""`submit` for several repositories or tickets, and options that are given twice."""

import click
import pytest

from executor.cli import ctl
from executor.cli.host.commands import group
from executor.client.diff_stat import file_stats
from executor.model.outcome import bounded_patch


@pytest.fixture
def commands(commands):
    commands.home.path.mkdir()
    repos = "".join(f'[repos.{name}]\nurl = "{name}.git"\n' for name in "ab")
    (commands.home.path / "executor.toml").write_text(repos)
    return commands


def fields(jobs, *names):
    return [tuple(job[name] for name in names) for job in jobs]


def test_each_repository_and_each_ticket_gets_a_job(commands):
    done = commands.run("submit", "--repo", "a", "--repo", "b", "--prompt", "Bump")
    tickets = commands.json("submit", "--repo", "a", "--ticket", "T-1", "--ticket", "T-2")

    assert (done.stdout, tickets) == (b"1\n2\n", [{"id": 3}, {"id": 4}])
    assert "executor-ctl batch batch-1" in done.stderr
    assert fields(commands.json("list"), "repo", "ticket", "batch", "allow_no_change") == [
        ("a", None, "batch-1", True),
        ("b", None, "batch-1", True),
        ("a", "T-1", "batch-3", False),
        ("a", "T-2", "batch-3", False),
    ]
    assert [each["name"] for each in commands.json("batch")] == ["batch-1", "batch-3"]


def test_a_dry_run_lists_what_is_new_and_what_is_known_and_queues_nothing(commands):
    job = [
        "--key",
        "k",
        "--prompt",
        "Bump",
        "--require-change",
        "--not-before",
        "2200-01-01T00:00Z",
    ]
    commands.submit("--repo", "a", "--key", "k:a", "--prompt", "Bump")

    done = commands.run("submit", "--all-repos", *job, "--dry-run")

    assert [" ".join(line.split()) for line in done.stdout.decode().splitlines()[1:]] == [
        "implement a - executor/job-ID claude is already job 1",
        "implement b - executor/job-ID claude not before 2200-01-01T00:00:00Z",
    ]
    assert done.stderr == "This would queue 1 job. Nothing was queued.\n"
    assert len(commands.json("list")) == 1
    assert (
        "since the key is known: 1 job (1)." in commands.run("submit", "--all-repos", *job).stderr
    )


def test_the_jobs_of_a_file_share_a_batch_which_may_be_named(commands):
    jobs = b'{"type": "smoke"}\n{"type": "smoke"}\n'
    commands.run("submit", "--file", "-", stdin=jobs)
    commands.run("submit", "--file", "-", "--batch", "mine", stdin=jobs)
    assert [job["batch"] for job in commands.json("list")] == ["batch-1"] * 2 + ["mine"] * 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["list", "--batch", "typo"], "there is no batch 'typo'"),
        (["list", "--repo", "typo"], "no name from the settings (a, b)"),
        (["cancel", 1, "--batch", "b"], "or --batch, and not both"),
        (["wait"], "Give the ids of jobs or --batch"),
    ],
)
def test_a_group_of_jobs_that_cannot_be_meant_is_refused(commands, words, cause):
    assert cause in commands.run(*words, code=2).stderr


def one_value_options(command, path=()):
    for each in command.params:
        if isinstance(each, click.Option) and not (each.is_flag or each.multiple):
            yield path, each.opts[-1]
    for name in getattr(command, "commands", ()):
        yield from one_value_options(command.commands[name], (*path, name))


@pytest.mark.parametrize("program", [ctl.main, group])
def test_every_option_that_takes_one_value_is_refused_when_given_twice(program):
    options = list(one_value_options(program))
    assert len(options) > 30
    for path, option in options:
        with pytest.raises(click.UsageError, match=f"{option} takes one value, and is given 2"):
            program.make_context("executor", [*path, option, "1", f"{option}=2"])


def test_what_only_looks_like_a_second_option_is_left_alone(commands):
    job_id = commands.submit("--key", "--key", "--", "echo", "--key", "1", "--key", "2")
    assert commands.json("show", job_id)["argv"] == ["echo", "--key", "1", "--key", "2"]


def test_a_patch_that_is_cut_is_counted_up_to_its_last_whole_file():
    def added(name, lines):
        head = f"diff --git a/{name} b/{name}\nnew file mode 100644\n--- /dev/null\n+++ b/{name}\n"
        return f"{head}@@ -0,0 +1,{lines} @@\n" + "+line\n" * lines

    patch = bounded_patch((added("small", 2) + added("large", 100_000)).encode())
    assert file_stats(patch.encode(), True) == [("small", 2, 0)]
