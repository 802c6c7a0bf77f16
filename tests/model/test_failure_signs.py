import pytest

from executor.model.failure_signs import find_failure

PASSING = "test_error_page PASSED\nERROR logged by a passing test\nnot ok 2 # TODO\n0 failing\n"


@pytest.mark.parametrize(
    "line",
    [
        "=========== FAILURES ===========",
        "\x1b[31mFAIL: test_total (tests.Cart.test_total)\x1b[0m",
        "    --- FAIL: TestTotal (0.00s)",
        "not ok 7 - total",
        "failures:",
        "  2 failing",
        "  ● cart > total",
        "src/cart.c:10:4: error: expected ';'",
        "error[E0308]: mismatched types",
        "3/9 Test #3: total ....... FAILED",
        "  ✗ adds up",
    ],
)
def test_a_runners_report_is_found_among_passing_lines_and_noise(line):
    output = f"{PASSING}{line}\n{PASSING}".encode()
    assert find_failure(output) == len(PASSING)


def test_an_error_will_do_where_nothing_is_reported():
    assert find_failure(b"fine\nTypeError: no\nfine\n") == 5
    assert find_failure(b"fine\n") is None


def test_a_failure_far_before_the_tail_is_kept_and_found_in_the_log(host):
    noisy = "seq -f 'ok %g' 3000; echo 'not ok 3001 - total'; seq -f 'ok %g' 3002 6000; exit 1"
    job = host.finish("echo FAIL: early", checks=["true", noisy], max_attempts=1)
    passed, failed = job["attempts"][0]["evidence"]["verification"]["checks"]
    log = host.log(job["id"])
    assert log[passed["log_offset"] :].startswith("[executor] check: true\n")
    assert log[failed["log_offset"] :].startswith("not ok 3001 - total\n")
    assert failed["output_at_failure"].startswith("ok 2998\nok 2999\nok 3000\nnot ok 3001")
    assert failed["output_tail"].endswith("ok 6000\n")
