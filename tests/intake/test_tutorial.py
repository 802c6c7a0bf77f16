"""The tutorial works as written, with the real Claude Code and a scripted model."""

import json
import subprocess
from pathlib import Path

from docutils.core import publish_doctree

from tests.support import agents
from tests.support.model_steps import Say, Write

PAGE = Path(__file__).parents[2] / "docs/tutorials/ticket.rst"
ADDRESS = 'url = "https://github.com/team/shop.git"\n'


def test_the_tutorial_takes_a_token_to_a_pull_request(site, host, model):
    tree = publish_doctree(PAGE.read_text())
    script = "\n".join(b.astext() for b in tree.findall(lambda n: n.tagname == "literal_block"))
    own = {name: value for name, value in site.settings.items() if name != "forge_token_file"}
    assert ADDRESS in script
    script = script.replace(ADDRESS, "".join(f"{k} = {json.dumps(v)}\n" for k, v in own.items()))
    (tools := host.folder / "tools").mkdir()
    (tools / "claude").symlink_to(agents.program("claude"))
    env = {"HOME": str(host.user_home), "PATH": f"{tools}:{host.env['PATH']}"}
    env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": agents.KEY}
    steps = model.script(Write("NOTES.md", "# Notes\n"), Say("I added the notes."))
    number = site.labelled_issue("Add notes", steps.marker)
    token = Path(site.settings["forge_token_file"]).read_text().strip()

    done = subprocess.run(
        ["sh", "-ec", script], input=f"{token}\n", env=env, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert site.remote.changed(f"executor/{number}") == {"NOTES.md"}
    assert "**Pull request:**" in site.said(number)
