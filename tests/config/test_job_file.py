import pytest

from executor.config import job_file
from executor.config.job_file import read_jobs
from executor.model.errors import InputError

A, B = '{"key": "a"}', '{"key": "b"}'
FORMS = [
    (".json", f"[\n{A},\n{B}\n]", ["line 2, job 1", "line 3, job 2"]),
    (".json", f'{{\n"jobs": [{A},\n\n{B}]}}\n', ["line 2, job 1", "line 4, job 2"]),
    (".json", '\n{\n"key": "a"\n}', ["line 2"]),
    (".jsonl", f"{A}\n\n{B}\n\n", ["line 1", "line 3"]),
    (".toml", '[[jobs]]\nkey = "a"\n\n[[jobs]]\nkey = "b"', ["job 1", "job 2"]),
    (".toml", '# One job.\nkey = "a"\n', [""]),
]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_jobs(name)

    return read


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("with_suffix", [False, True])
@pytest.mark.parametrize(("suffix", "text", "places"), FORMS)
def test_each_form_gives_its_jobs_and_their_places(
    read, suffix, text, places, with_suffix, windows
):
    name = "jobs" + suffix * with_suffix
    jobs = read(name, "\ufeff" + text.replace("\n", "\r\n") if windows else text)
    assert [raw for _, raw in jobs] == [{"key": "a"}, {"key": "b"}][: len(places)]
    assert [place for place, _ in jobs] == [f"{name}, {place}".rstrip(", ") for place in places]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ufeff \r\n", "f, line 1: the file is empty"),
        ("[]", "f: the file holds no jobs"),
        ("# Nothing.", "f: the file holds no jobs"),
        (f'{A}\n{{"key": "b', "f, line 2: the file ends in the middle"),
        (f"[{A},\n{B}\n", "f, line 2: the file ends in the middle"),
        (f"{A}\n{{'key': 1}}", "f, line 2: is not valid JSON"),
        (
            '{"a":\u00a01}',
            "f, line 1: is not valid JSON: Expecting value at column 6; that is a no",
        ),
        (f"[{A},\n]", "f, line 2: is not valid JSON"),
        (f"[{A} {B}]", "f, line 1: is not valid JSON: expected ','"),
        (f'{A}\n{{"env": {{"A": "1", "A": "2"}}}}', "f, line 2: duplicate key 'A'"),
        (f'{{"jobs": [{A}], "repo": "r"}}', 'f, line 1: nothing may stand beside "jobs"'),
        ('repo = "r"\n[[jobs]]\nkey = "a"', "f: repo: must lie inside one of the [[jobs]]"),
        ('[jobs]\nkey = "a"', "f: jobs: must be a list"),
        ('[[jobs]]\nkey = "a', "f: is not valid TOML: Unterminated string (at line 2"),
        (A.encode("utf-16"), "f, line 1: is not UTF-8 text"),
        pytest.param('{"a":' * 100_000, "f, line 1: is nested too deeply", id="deep"),
    ],
)
def test_a_broken_file_is_refused_with_line_and_cause(read, content, message):
    with pytest.raises(InputError) as refused:
        read("f", content)
    assert str(refused.value).startswith(message)


def test_no_cut_of_a_json_document_is_taken_for_the_whole(read):
    text = '{"jobs": [{"argv": ["a"], "priority": 10}, {"key": null}]}'
    for length in range(len(text)):
        with pytest.raises(InputError):
            read("f.json", text[:length])


@pytest.mark.parametrize("text", [f"{A}\n" * 3, f"[{A}, {A}, {A}]", "[[jobs]]\n" * 3])
def test_the_limit_on_jobs_is_exact(read, monkeypatch, text):
    monkeypatch.setattr(job_file, "MAX_JOBS", 3)
    assert len(read("f", text)) == 3
    monkeypatch.setattr(job_file, "MAX_JOBS", 2)
    with pytest.raises(InputError, match="more than the limit of 2 jobs"):
        read("f", text)
