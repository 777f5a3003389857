import json
import subprocess

import pytest


@pytest.fixture
def probe(build):
    """Gives the answers of probe.cpp to some requests."""

    def ask(*requests):
        lines = "".join(json.dumps(request, default=str) + "\n" for request in requests)
        done = subprocess.run(
            [build / "tests/text_probe"], input=lines.encode(), capture_output=True
        )
        assert done.returncode == 0, done.stderr
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        assert len(answers) == len(requests)
        return answers

    return ask
