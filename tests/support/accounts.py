"""What a scripted worker writes to its result file."""

import json
import shlex


def writes(**result):
    return f'printf %s {shlex.quote(json.dumps(result))} > "$EXECUTOR_RESULT_FILE"'
