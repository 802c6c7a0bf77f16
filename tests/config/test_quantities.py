import pytest

from executor.model.quantities import format_duration, parse_delay, parse_duration, parse_size


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (90, 90),
        (0.5, 0.5),
        ("90", 90),
        ("90s", 90),
        ("15M", 900),
        ("1h30m", 5400),
        (" 1H 30m ", 5400),
        ("1.5h", 5400),
        ("250ms", 0.25),
        ("2d", 172800),
    ],
)
def test_a_duration_is_seconds_or_has_units(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize(
    "written",
    [
        0,
        "0s",
        -1,
        "-5m",
        "",
        "soon",
        "1h30",
        "1,5h",
        "1:30",
        "inf",
        "nan",
        "366d",
        True,
        None,
        [],
        float("inf"),
        float("nan"),
        10**400,
    ],
)
def test_a_duration_is_positive_finite_and_unambiguous(written):
    with pytest.raises(ValueError):
        parse_duration(written)


def test_a_delay_may_be_zero():
    assert parse_delay("0") == 0


@pytest.mark.parametrize("text", ["0.3s", "59s", "1m", "1h30m", "2h5s"])
def test_a_duration_prints_as_it_is_written(text):
    assert format_duration(parse_duration(text)) == text


@pytest.mark.parametrize(
    ("written", "size"), [(0, 0), ("100", 100), ("512MB", 512_000_000), ("1.5 gib", 3 * 2**29)]
)
def test_a_size_is_bytes_or_has_a_unit(written, size):
    assert parse_size(written) == size


@pytest.mark.parametrize("written", [-1, 1.5, True, "big", "1XB"])
def test_anything_else_is_no_size(written):
    with pytest.raises(ValueError, match="not a size"):
        parse_size(written)
