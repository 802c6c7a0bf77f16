"""What users may write in `[[schedules]]` and `not_before`, and when that is."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from executor.config.load import load_settings
from executor.config.schedules import next_due
from executor.model.errors import InputError
from executor.model.moments import parse_moment
from executor.supervisor.courier.messages import Reconfigure

VALID = {"name": '"nightly"', "cron": '"0 2 * * *"', "job": '{ argv = ["true"] }'}


def load(folder, *entries):
    tables = ("".join(f"{k} = {v}\n" for k, v in (VALID | each).items() if v) for each in entries)
    (folder / "executor.toml").write_text("".join(f"[[schedules]]\n{table}" for table in tables))
    return load_settings(folder / "executor.toml", home=folder)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"cron": '"0 2 * *"'}, r"schedules\[0\].cron: .* needs five fields"),
        ({"cron": '"0 0 2 * * *"'}, "needs five fields"),
        ({"cron": '"@reboot"'}, "needs five fields"),
        ({"cron": '"61 2 * * *"'}, "is not a cron expression: bad minute"),
        ({"cron": '"0 0 30 2 *"'}, "bad day-of-month"),
        ({"cron": '"0 0 */9 * mon#4 "', "timezone": '"Mars"'}, "'Mars' is no time zone"),
        ({"cron": '"0 0 */31 * mon#2"'}, "would never be due"),
        ({"cron": '"*/90 * * * *"'}, "would not run every 90 minutes"),
        ({"cron": '"0 */48 * * *"'}, "would not run every 48 hours"),
        ({"timezone": '"UTC+2"'}, "write one like Europe/Berlin"),
        ({"cron": None}, "cron: is required"),
        ({"timezone": '"Europe/Berln"'}, "did you mean 'Europe/Berlin'"),
        ({"timezone": '"../passwd"'}, "is no time zone"),
        ({"timezone": '"Europe"'}, "is no time zone"),
        ({"zone": '"UTC"'}, "did you mean 'timezone'"),
        ({"job": '"true"'}, "job: must be a table"),
        ({"job": "{}"}, r"schedules\[0\].job: argv: is required"),
        ({"job": '{ arg = ["true"] }'}, "job: arg: unknown field; did you mean 'argv'"),
        ({"job": '{ argv = ["true"], key = "k" }'}, "key would make every run the same job"),
        ({"job": '{ argv = ["true"], after = [1] }'}, "after is for a single job"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_place_and_cause(tmp_path, entry, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, entry)


def test_two_schedules_cannot_share_a_name(tmp_path):
    with pytest.raises(InputError, match=r"schedules\[1\].name: another schedule is named"):
        load(tmp_path, {}, {"cron": '"@daily"'})


def test_a_schedule_reads_the_same_however_it_is_typed_and_survives_a_reload(tmp_path):
    (tmp_path / "app").mkdir()
    entry = {"cron": '" 0\\t2  * * MON "', "timezone": '"europe/berlin"'}
    settings = load(tmp_path, entry | {"job": '{ repo = "app", argv = ["true"] }'})

    [schedule] = settings.schedules
    assert schedule.timing == "0 2 * * mon Europe/Berlin"
    assert schedule.job["repo"] == str(tmp_path / "app")
    assert Reconfigure.of(settings).settings() == settings


@pytest.mark.parametrize(
    ("cron", "zone", "after", "due"),
    [
        ("@daily", "Asia/Kolkata", "2027-01-01T12:00Z", "2027-01-02T00:00+05:30"),
        ("30 2 * * *", "America/New_York", "2027-03-14T01:00-05:00", "2027-03-14T03:00-04:00"),
        ("30 1 * * *", "America/New_York", "2027-11-07T01:15-05:00", "2027-11-08T01:30-05:00"),
        ("30 * * * *", "America/New_York", "2027-11-07T01:45-04:00", "2027-11-07T01:30-05:00"),
        ("*/15 1 * * 0", "America/Havana", "2027-03-13T12:00-05:00", "2027-03-14T01:00-04:00"),
        ("*/15 3 * * *", "Australia/Lord_Howe", "2027-10-03T00:00+10:30", "2027-10-03T03:00+11:00"),
    ],
)
def test_the_next_time_is_right_when_the_clocks_change(cron, zone, after, due):
    after, due = (datetime.fromisoformat(each).timestamp() for each in (after, due))
    assert next_due(cron, zone, after) == due


@pytest.mark.parametrize(
    ("written", "days"),
    [("sat-sun", [2, 3, 9]), ("wed,6-0", [2, 3, 6]), ("sun-sun", [3, 10, 17])],
)
def test_a_range_of_days_may_end_on_sunday(tmp_path, written, days):
    [schedule] = load(tmp_path, {"cron": f'"0 2 * * {written}"'}).schedules
    due = datetime(2027, 1, 1, tzinfo=UTC).timestamp()

    for day in days:
        due = schedule.next_due(due)
        assert datetime.fromtimestamp(due, UTC) == datetime(2027, 1, day, 2, tzinfo=UTC)


@pytest.fixture
def in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "written",
    [
        "2030-01-31T15:00Z",
        " 2030-01-31t16:00:00+01:00",
        "2030-02-01 00:00",
        "2030-02-01",
        "2030-01-31T14:59:59.2Z",
        datetime(2030, 2, 1),
        datetime(2030, 2, 1).date(),
    ],
)
def test_a_moment_is_stored_in_utc(in_tokyo, written):
    assert parse_moment(written) == "2030-01-31T15:00:00Z"


def test_a_delay_counts_from_now_and_a_time_of_day_is_the_next(in_tokyo):
    now = datetime.now(UTC)
    for delay in ("1h30m", timedelta(minutes=90)):
        assert 5400 <= (datetime.fromisoformat(parse_moment(delay)) - now).total_seconds() < 5500
    for hour in range(24):
        moment = datetime.fromisoformat(parse_moment(f"{hour}:05"))
        assert (moment.hour, moment.minute) == ((hour - 9) % 24, 5)
        assert now < moment < now + timedelta(days=1, minutes=2)


@pytest.mark.parametrize("written", ["tonight", "22", 22, "", "25:00", "01/02/2030", "0001-01-01"])
def test_what_is_no_time_or_could_be_several_is_refused(in_tokyo, written):
    with pytest.raises(ValueError, match="is not a time: write 2030-01-31T22:00"):
        parse_moment(written)
