import re
import subprocess
import sys

import pytest

from executor.model.errors import InputError

REPO = '[repos.app]\nurl = "git@GitHub.com:o/n.git"\nforge_token_file = "token"\n'


def test_loading_the_settings_imports_declarations_and_no_adapter(host):
    host.configure(f'[agents.mine]\nkind = "codex"\n{REPO}')
    program = (
        "import sys; from executor.config.load import load_settings; settings = load_settings(); "
        "print(*settings.all_agents, settings.repos['app'].forge_kind); print(*sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", program], env=host.env, text=True)
    names, modules = map(str.split, said.splitlines())

    assert {"claude", "codex", "mine", "github"} <= set(names)
    assert [
        name for name in modules if re.fullmatch(r"executor\.\w+\.\w+\.adapter|requests", name)
    ] == []


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('[agents.a]\nkind = "cloud"', "must be 'claude', .*'command'.*, not 'cloud'"),
        (f'{REPO}forge = "hub"', "must be 'github', .* or 'none', not 'hub'"),
        (REPO.replace(".com", ".com.invalid"), 'say which it is: forge = "github" or "gitea"'),
    ],
)
def test_an_unknown_kind_is_refused_with_the_declared_ones(host, table, words):
    host.configure(table)
    with pytest.raises(InputError, match=words):
        _ = host.settings
