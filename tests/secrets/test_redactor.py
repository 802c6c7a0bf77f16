import base64
import json
import random
import re
import string
import subprocess
import sys
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from executor.secrets.redactor import Redactor

AWKWARD = string.ascii_letters + string.digits + '"\\/+&<>%= ~?é€😀'
KEY_LINES = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "bKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"]
KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])


def knowing(*secrets):
    redactor = Redactor()
    for secret in secrets:
        redactor.add(secret)
    return redactor


def through(redactor, chunks):
    passed = bytearray()
    stream = redactor.stream(passed.extend)
    for chunk in chunks:
        stream.write(chunk)
    stream.finish()
    return bytes(passed)


def cut(data, chance):
    longest = chance.choice([1, 3, 20, 200])
    while data:
        size = chance.randint(1, longest)
        yield data[:size]
        data = data[size:]


def made_up(chance):
    return "s" + "".join(chance.choices(AWKWARD, k=chance.choice([6, 7, 8, 14, 38, 120]))) + "t"


def as_printed(secret):
    in_json = [json.dumps(secret, ensure_ascii=only)[1:-1] for only in (True, False)]
    in_url = [quote(secret), quote(secret, safe=""), quote_plus(secret)]
    lower = [re.sub("%..", lambda match: match[0].lower(), form) for form in in_url]
    return [secret, *in_json, *(json.dumps(form)[1:-1] for form in in_json), *in_url, *lower]


@pytest.mark.parametrize("seed", range(25))
def test_every_spelling_is_replaced_and_nothing_else_however_the_stream_is_cut(seed):
    chance = random.Random(seed)
    secrets = [made_up(chance) for _ in range(3)]
    forms = [form for secret in secrets for form in as_printed(secret)]
    around = [f"|{chance.choice(secrets)[: chance.randrange(7)]}|\n" for _ in forms]
    printed = "".join(text + form for text, form in zip(around, forms, strict=True))

    passed = through(knowing(*secrets), cut(printed.encode(), chance))

    assert passed.decode() == "".join(f"{text}[redacted]" for text in around)


@pytest.mark.parametrize("seed", range(6))
def test_base64_gives_up_at_most_three_bytes_in_a_row_wherever_its_lines_break(seed):
    chance = random.Random(seed)
    secret = made_up(chance)
    redactor, raw = knowing(secret), secret.encode()
    for offset in range(60):
        encode = chance.choice([base64.b64encode, base64.urlsafe_b64encode])
        whole = encode(bytes(offset) + raw + bytes(chance.randrange(9))).decode()
        for width in (64, 76, 1000):
            lines = [whole[at : at + width] for at in range(0, len(whole), width)]
            line_end = chance.choice(["\n", "\r\n", "\\n"])
            printed = line_end.join(lines).encode()

            passed = through(redactor, cut(printed, chance)).decode()

            assert passed == redactor.redact(printed.decode())
            left = passed.replace(line_end, "").replace("[redacted]", "")
            assert len(left.strip("A=")) <= 4, (printed, passed)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_secret_of_several_lines_is_replaced_whole_and_line_by_line(line_end):
    redactor = knowing(KEY + "\n")
    printed = KEY.replace("\n", line_end)

    assert through(redactor, (bytes([byte]) for byte in printed.encode())) == b"[redacted]"
    assert redactor.redact(json.dumps(printed)) == '"[redacted]"'
    assert redactor.redact(textwrap.indent(KEY, "> ")).splitlines() == [
        "> -----BEGIN PRIVATE KEY-----",
        "> [redacted]",
        "> [redacted]",
        "> -----END PRIVATE KEY-----",
    ]


def test_secrets_that_overlap_leave_nothing_of_either():
    redactor = knowing("abcdefgh12", "gh12345678", "cdefgh12", "abcdefgh12-and-more")
    printed = b"(abcdefgh12345678) (abcdefgh12-and-more) (abcdefgh12-and)"
    for at in range(len(printed)):
        passed = through(redactor, [printed[:at], printed[at:]])
        assert passed == b"([redacted]) ([redacted]) ([redacted]-and)"


def test_only_a_tail_that_could_begin_a_secret_is_held_back():
    passed = bytearray()
    stream = knowing("hunter2-hunter2", KEY).stream(passed.extend)
    for character in string.ascii_letters + string.digits:
        stream.write(line := f"ends in {character}\n".encode())
        assert passed.endswith(line)

    stream.write(b"password: hunter")
    assert passed.endswith(b"password: ")
    stream.write(b"s!")
    assert passed.endswith(b"password: hunters!")


@pytest.mark.parametrize("text", ["\nightingale", "\\nightingale", "é-and-so-on", "\nightingale\\"])
def test_a_line_of_json_stays_valid_where_a_secret_starts_inside_an_escape(text):
    printed = json.dumps({"text": text}).encode()
    passed = through(knowing("nightingale", "e9-and-so-on"), (bytes([byte]) for byte in printed))
    assert "[redacted]" in json.loads(passed)["text"]


def test_a_secret_counts_in_streams_that_are_already_open():
    redactor, passed = Redactor(), bytearray()
    stream = redactor.stream(passed.extend)
    stream.write(b"one ")
    redactor.add("added-later")
    stream.finish(b"added-later")
    assert passed == b"one [redacted]"


def test_a_value_under_eight_characters_is_no_secret():
    assert knowing("1234567", "", " \n").redact("1234567") == "1234567"


def test_without_secrets_the_search_library_is_never_loaded():
    code = """
import sys
from executor.secrets.redactor import Redactor
Redactor().stream(len).write(Redactor().redact("text").encode())
assert "ahocorasick_rs" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
