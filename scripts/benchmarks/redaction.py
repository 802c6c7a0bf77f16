"""How fast output passes through the redactor."""

import random
import string
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import executor
from benchmarks.rig import Row, benchmark, interleaved, seconds
from executor.secrets.redactor import Redactor

ROUNDS, SECRETS, SIZE, PIPE_SIZE = 7, 20, 50 * 10**6, 2**16


@benchmark
def redaction() -> Iterator[Row]:
    """Source code in pipe-sized writes, with a secret in every megabyte."""
    chance, redactor = random.Random(0), Redactor()
    alphabet = string.ascii_letters + string.digits
    secrets = ["".join(chance.choices(alphabet, k=40)) for _ in range(SECRETS)]
    for secret in secrets:
        redactor.add(secret)
    preparing = seconds(redactor.finder)
    source = b"".join(p.read_bytes() for p in sorted(Path(executor.__file__).parent.rglob("*.py")))
    megabyte = (source * (10**6 // len(source) + 1))[: 10**6]
    output = b"".join(megabyte + chance.choice(secrets).encode() for _ in range(SIZE // 10**6))

    def redact() -> None:
        stream = redactor.stream(len)
        for at in range(0, len(output), PIPE_SIZE):
            stream.write(output[at : at + PIPE_SIZE])
        stream.finish()

    (taken,) = interleaved(ROUNDS, partial(seconds, redact))
    yield Row(
        f"Redaction, {SECRETS} secrets",
        f"{len(output) / taken / 10**6:.0f} MB/s",
        f"{preparing * 1000:.0f} ms to prepare",
    )
