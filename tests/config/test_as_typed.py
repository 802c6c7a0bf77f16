"""Files as people type and save them mean what clean ones do, or are refused with the cause."""

from unicodedata import normalize

import pytest
from pathspec import GitIgnoreSpec

from executor.config.job_file import read_jobs
from executor.config.load import load_settings
from executor.config.policy import parse_policy
from executor.config.submissions import to_submissions
from executor.model.errors import InputError

COMPOSED, DECOMPOSED = "café", normalize("NFD", "café")
FORMS = [COMPOSED, DECOMPOSED]


@pytest.fixture
def read(tmp_path):
    def read(settings="", jobs='argv = ["true"]', policy="", encoding="utf-8"):
        (tmp_path / "executor.toml").write_text(settings, encoding)
        (tmp_path / "jobs.toml").write_text(jobs)
        parse_policy(policy.encode())
        loaded = load_settings(tmp_path / "executor.toml", home=tmp_path)
        return loaded, to_submissions(read_jobs(str(tmp_path / "jobs.toml")), loaded)[0].job

    return read


@pytest.mark.parametrize("typed", [DECOMPOSED, f" {COMPOSED}", f"{DECOMPOSED}\u00a0"])
def test_names_are_the_same_with_stray_spaces_and_either_form_of_accent(read, typed):
    fields = ("repo", "key", "branch", "ticket")
    settings, job = read(
        f'labels = ["{typed}"]\r\n[repos."{typed}"]\r\nurl = " /srv/shop "\r\n',
        "".join(f'{name} = "{typed}"\n' for name in fields) + f'requires = ["{typed}"]',
        encoding="utf-8-sig",
    )

    assert {getattr(job, name) for name in fields} == {COMPOSED}
    assert settings.labels == job.requires == [COMPOSED]
    assert settings.repos[COMPOSED].url == "/srv/shop"


def test_a_path_and_an_argument_stay_as_they_were_written(read):
    settings, job = read(f'repos.a.url = "/{DECOMPOSED}"', f'argv = ["echo", " {DECOMPOSED} "]')

    assert (settings.repos["a"].url, job.argv[1]) == (f"/{DECOMPOSED}", f" {DECOMPOSED} ")


def test_a_no_break_space_in_quotes_is_meant():
    assert parse_policy("setup = \"echo 'a\u00a0b'\"".encode()).setup == ["echo 'a\u00a0b'"]


def test_stray_spaces_are_no_part_of_a_pattern():
    policy = parse_policy(b'keep = [" node_modules"]\nprotected = ["LICENSE "]')

    assert (policy.keep, policy.protected) == (["node_modules"], ["LICENSE"])


@pytest.mark.parametrize("written", FORMS)
def test_a_pattern_covers_a_name_in_either_form_of_accent(written):
    policy = parse_policy(f'protected = ["docs/{written}"]'.encode())

    assert all(GitIgnoreSpec.from_lines(policy.protected).match_file(f"docs/{f}") for f in FORMS)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"jobs": 'Type = "Implement"'}, "Type: unknown field; did you mean 'type'?"),
        ({"jobs": 'type = "Implement"'}, "', not 'Implement'"),
        ({"jobs": '[[Jobs]]\nargv = ["true"]'}, "did you mean 'jobs'?"),
        ({"jobs": 'argv = ["true"]\nafter = ["a "]'}, "'a ' starts or ends with a space"),
        ({"settings": 'sandbox = "All "'}, "must be 'agents', 'all' or 'off', not 'All '"),
        ({"settings": 'home = " /srv"'}, "starts or ends with a space"),
        ({"settings": "slots = 1", "encoding": "utf-16"}, "save it as UTF-8"),
        ({"policy": 'checks = ["npm\u00a0test"]'}, "has a no-break space"),
        ({"settings": "\r\nslots =\u00a01"}, "line 2, column 8); that is a no-break space"),
        ({"policy": "setup = \u201cmake\u201d"}, "that is a curly quote"),
        ({"policy": "fix = []\rkeep = []"}, "that is a lone carriage return"),
        ({"policy": 'Checks = ["true"]'}, "did you mean 'checks'?"),
        ({"policy": "protected = ['docs\\api']"}, "separate folders with /"),
        ({"policy": 'protected = ["./LICENSE"]'}, "would match nothing"),
    ],
)
def test_a_slip_is_refused_with_its_cause(read, files, message):
    with pytest.raises(InputError) as refused:
        read(**files)

    assert message in str(refused.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[agents.Claude]\nmax_job_cost = 5\n", "did you mean 'claude'"),
        ('[repos.shop]\nurl = "/a"\n[repos." shop"]\nurl = "/b"\n', "only in spaces or accents"),
    ],
)
def test_a_name_that_is_nearly_another_is_refused(tmp_path, text, cause):
    (tmp_path / "executor.toml").write_text(text)

    with pytest.raises(InputError, match=cause):
        load_settings(tmp_path / "executor.toml")
