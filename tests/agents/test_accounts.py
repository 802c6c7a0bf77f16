"""The real agents use the account that the user has set up, with its key outside the sandbox."""

import base64
import json
import re
import struct
import zlib
from urllib.parse import unquote

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from executor.agents.installed import Agent
from executor.config.signing import Signing
from executor.gateway.model.refusals import account_fault
from executor.gateway.model.routes import Endpoint, find_route
from executor.gateway.model.signing import aws_headers
from executor.model.errors import AttemptError
from tests.support import agents, model_dialects, model_server
from tests.support.logins import log_in
from tests.support.model_steps import Fail, Raw, Shell

SECRET = "made-up-secret-0123456789"
LOOK = Shell("(env; cat ~/.codex/config.toml ~/.claude/settings.json) > seen 2>&1; true")
# With these, no cloud's library looks for a metadata service.
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "METADATA_SERVER_DETECTION": "none",
}


def framed(event):
    """Gives an event as Bedrock streams it."""
    names = {":event-type": "chunk", ":message-type": "event", ":content-type": "application/json"}
    head = b"".join(
        struct.pack(f"!B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in names.items()
    )
    body = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack("!II", 16 + len(head) + len(body), len(head))
    frame += struct.pack("!I", zlib.crc32(frame)) + head + body
    return frame + struct.pack("!I", zlib.crc32(frame))


@pytest.fixture
def cloud(model, monkeypatch):
    """Makes the scripted model answer at the clouds' routes too, and give out Google's tokens."""

    def answer(handler):
        path = unquote(handler.path)
        if path.endswith(("/v1/responses", "/v1/messages?beta=true")):
            handler.path = path[path.rindex("/v1/") :]
            return plain(handler)
        body = handler.rfile.read(int(handler.headers["Content-Length"]))
        if path == "/token":
            token = json.dumps({"access_token": SECRET, "expires_in": 3600})
            return handler._send(200, "application/json", token, {})
        if "stream" not in path:  # Claude first tries whether each model is there.
            return handler._send(
                200, "application/json", '{"usage": {"input_tokens": 0, "x": 1}}', {}
            )
        model.headers.append({name.lower(): value for name, value in handler.headers.items()})
        events = model_dialects.messages(
            model.step_for(body.decode()), {"model": "claude-opus-5-5"}
        )
        if "/model/" not in path:
            return handler._stream(Raw(list(map(model_dialects.frame, events))))
        kind = {"Content-Type": "application/vnd.amazon.eventstream"}
        return handler._stream(Raw(list(map(framed, events)), headers=kind))

    plain = model_server._Handler.do_POST
    monkeypatch.setattr(model_server._Handler, "do_POST", answer)
    return model


def accounts(url):
    """Gives each account's agent, variables, files, the header that is due and doctor's words."""
    bearer, signed = f"Bearer {SECRET}", "AWS4-HMAC-SHA256 Credential=AKIAMADEUP/"
    bedrock = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": url}
    profile = f"[work]\naws_access_key_id = AKIAMADEUP\naws_secret_access_key = {SECRET}\n"
    aws = {"AWS_ACCESS_KEY_ID": "AKIAMADEUP", "AWS_SECRET_ACCESS_KEY": SECRET}
    google = {"type": "external_account", "audience": "a", "subject_token_type": "t"}
    google |= {"token_url": f"{url}/token", "credential_source": {"file": "subject"}}
    vertex = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_BASE_URL": f"{url}/v1"}
    vertex |= {"ANTHROPIC_VERTEX_PROJECT_ID": "p", "GOOGLE_CLOUD_PROJECT": "p"}
    foundry = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_BASE_URL": f"{url}/anthropic"}
    helper = {"env": {"ANTHROPIC_BASE_URL": url}, "apiKeyHelper": "cat ~/key"}

    def claude(env, files, header, words):
        return "claude", env, files, header, words

    def codex(name, env, header, words, /, **provider):
        table = agents.toml({"base_url": f"{url}/v1", **provider})
        config = f'model_provider = "{name}"\nmodel_providers.{name} = {table}\n'
        return "codex", env, {".codex/config.toml": config}, header, words

    return {
        "gateway": claude(
            {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": SECRET},
            {},
            bearer,
            "with ANTHROPIC_AUTH_TOKEN",
        ),
        "helper": claude(
            {}, {".claude/settings.json": json.dumps(helper), "key": SECRET}, bearer, "your command"
        ),
        "bedrock-key": claude(
            bedrock | {"AWS_BEARER_TOKEN_BEDROCK": SECRET}, {}, bearer, "asks Bedrock at"
        ),
        "bedrock-profile": claude(
            {},
            {
                ".claude/settings.json": json.dumps({"env": bedrock | {"AWS_PROFILE": "work"}}),
                ".aws/credentials": profile,
            },
            signed,
            "your AWS credentials (work)",
        ),
        "vertex": claude(
            vertex,
            {
                ".config/gcloud/application_default_credentials.json": json.dumps(google),
                "subject": "s",
            },
            bearer,
            "your Google Cloud credentials",
        ),
        "foundry": claude(
            foundry | {"ANTHROPIC_FOUNDRY_API_KEY": SECRET}, {}, SECRET, "asks Foundry"
        ),
        "codex-variable": codex(
            "own", {"OWN_KEY": SECRET}, bearer, "asks own at", name="Own", env_key="OWN_KEY"
        ),
        "codex-header": codex(
            "own", {}, SECRET, "asks own at", name="Own", http_headers={"api-key": SECRET}
        ),
        "codex-bedrock": codex("amazon-bedrock", aws, signed, "your AWS credentials"),
    }


def settle(host, env, files):
    host.env |= NO_METADATA | env
    for name, text in files.items():
        (host.user_home / name).parent.mkdir(parents=True, exist_ok=True)
        (host.user_home / name).write_text(text)


@pytest.fixture
def installed(host, monkeypatch):
    """Gives an agent as the host's supervisor would find it."""

    def find(name):
        monkeypatch.setattr("os.environ", dict(host.env))
        return Agent(name, host.settings)

    return find


@pytest.mark.parametrize("name", accounts(""))
def test_the_users_account_is_used_and_counted_with_its_key_outside(
    name, cloud, host, remote, installed
):
    kind, env, files, header, words = accounts(cloud.url)[name]
    _, personal = log_in(host, kind)
    settle(host, env, files)
    host.configure(agents.agent_table(kind, argv=[agents.program(kind)], env=NO_METADATA))
    prompt = cloud.script(LOOK).marker
    job = host.finish(repo=remote.url, agent=kind, prompt=prompt, branch="work", max_attempts=1)
    assert job["state"] == "succeeded", (job["error_message"], host.log(job["id"])[-1500:])
    for heard in cloud.headers:
        keys = [heard.get(each, "") for each in ("authorization", "x-api-key", "api-key")]
        assert any(key.startswith(header) for key in keys), keys
        assert personal not in str(heard)
    assert SECRET not in remote.read("work", "seen")
    run = job["attempts"][0]["evidence"]["agent"]
    assert run["input_tokens"] >= 2000
    assert run["output_tokens"] >= 100
    assert run["cost_usd"] > 0
    assert words in installed(kind).describe_account()


def test_doctor_names_the_provider_and_whose_login_it_is(host):
    log_in(host, "claude")
    settle(host, {}, {".claude.json": '{"oauthAccount": {"emailAddress": "me@example.invalid"}}'})
    host.configure(
        agents.agent_table(
            "claude",
            argv=[agents.program("claude")],
            env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        )
    )
    said = " ".join(host.run("executor", "doctor", code=None).stdout.split())
    assert "asks api.anthropic.com with your own login (me@example.invalid)" in said


def test_a_table_with_its_own_key_takes_no_other_account(host, installed):
    files = {".codex/config.toml": 'model_provider = "own"'}
    settle(host, {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_AUTH_TOKEN": SECRET}, files)
    keys = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY"}
    host.configure("".join(agents.agent_table(k, env={v: "k"}) for k, v in keys.items()))
    assert [installed(kind).describe_account() for kind in keys] == [
        "asks api.anthropic.com with ANTHROPIC_API_KEY",
        "asks api.openai.com with OPENAI_API_KEY",
    ]


@pytest.mark.parametrize(
    ("kind", "file", "text", "words"),
    [
        ("claude", ".claude/settings.json", '{"env": {', "cannot be read"),
        ("claude", ".claude/settings.json", '{"apiKeyHelper": "echo sealed >&2; false"}', "sealed"),
        ("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}', "no AWS"),
        ("codex", ".codex/config.toml", "model_provider = ", "cannot be read"),
        ("codex", ".codex/config.toml", 'model_provider = "a"\nmodel_providers = 1', "malformed"),
    ],
)
def test_a_broken_account_is_not_replaced_by_the_users_own(
    host, installed, kind, file, text, words
):
    log_in(host, kind)
    settle(host, {}, {file: text})
    host.configure(agents.agent_table(kind, argv=["true"]))
    with pytest.raises(AttemptError, match=words):
        installed(kind).probe()


@pytest.mark.parametrize("token", [None, "session"])
@pytest.mark.parametrize(
    "target", ["/model/a.b-v1:0/invoke", "/model/arn%3A%2Fb/invoke?z=1&a=b%2F"]
)
def test_a_signature_is_the_one_that_awss_library_makes(target, token):
    theirs = AWSRequest("POST", f"https://host.invalid{target}", data=b"{}")
    SigV4Auth(Credentials("id", SECRET, token), "bedrock", "eu-west-1").add_auth(theirs)
    login = {"key": "id", "secret": SECRET, "token": token or ""}
    signing, moment = Signing("aws", "eu-west-1", "bedrock"), theirs.headers["X-Amz-Date"]
    ours = aws_headers(login, signing, moment, f"POST host.invalid{target}", b"{}")
    assert ours == {name.lower(): value for name, value in theirs.headers.items()}


def test_a_clouds_login_signs_only_for_its_models():
    vertex = Endpoint(prefix="/p", url="https://aiplatform.googleapis.com/v1", dialect="vertex")
    bedrock = Endpoint(prefix="/q", url="https://bedrock.invalid", dialect="bedrock")
    at = "/p/v1/projects/a/locations/us-east5"
    route = find_route([vertex], "POST", f"{at}/publishers/anthropic/models/m@1:streamRawPredict")
    assert route.endpoint.url == "https://us-east5-aiplatform.googleapis.com/v1"
    assert (route.model, route.streams) == ("m@1", True)
    for target in (f"{at}/customJobs", "/q/model/a%2F..%2Fb/invoke", "/q/guardrails"):
        assert not find_route([vertex, bedrock], "POST", target)


LIMIT = "You have reached your specified API usage limits."
REFUSALS = {
    (400, LIMIT): "usage_limit",
    (400, "Budget has been exceeded! Current cost: 11"): "usage_limit",
    (402, "Payment required"): "usage_limit",
    (400, "This organization has been disabled."): "not_logged_in",
    (403, "Your subscription has expired."): "not_logged_in",
    (403, "The security token included in the request is invalid."): "not_logged_in",
    (400, "prompt is too long"): None,
    (403, "Your key may not use this model."): None,
    (500, "The billing error handler crashed."): None,
}


def test_only_a_refusal_of_the_whole_account_is_taken_for_one():
    assert {each: account_fault(each[1], each[0]) for each in REFUSALS} == REFUSALS


def test_a_refused_account_pauses_any_agent_at_no_cost(host, model, remote):
    ask = 'curl -s "$ANTHROPIC_BASE_URL/v1/messages" -d "{\\"a\\": \\"$(grep -o ".script-.*]")\\"}"'
    env = {"ANTHROPIC_BASE_URL": model.url}
    host.configure(
        agents.claude(model, "capped", max_concurrent=1)
        + agents.claude(model, "disabled", max_concurrent=1)
        + agents.codex(model, "lapsed", max_concurrent=1)
        + agents.agent_table("other", argv=["sh", "-c", ask], env=env, max_concurrent=1)
    )
    causes = {
        "capped": (400, LIMIT),
        "disabled": (400, "This organization has been disabled."),
        "lapsed": (400, "Budget has been exceeded! Current cost: 11"),
        "other": (402, "Payment required"),
    }
    ids = {}
    for name, cause in causes.items():
        prompt = model.script(Fail(*cause, "invalid_request_error", forever=True)).marker
        ids[name] = [host.submit(repo=remote.url, agent=name, prompt=prompt) for _ in range(2)]
    said = host.once().stderr
    for name, cause in causes.items():
        jobs = [host.show(id) for id in ids[name]]
        endings = [(a["error_kind"], a["charged"]) for job in jobs for a in job["attempts"]]
        assert endings == [(REFUSALS[cause], False)], name
        assert re.search(f"{name} is paused .*{cause[1][:20]}", said)


@pytest.mark.parametrize(
    ("script", "settings", "words"),
    [
        ("#!/no/python3\n", {}, "its interpreter, '/no/python3', is missing"),
        ("#!/bin/sh\r\n", {}, r"'/bin/sh\r', is missing"),
        ("#!/usr/bin/env -S no-such-one -u\n", {}, "'no-such-one', is not on PATH"),
        ("#!/bin/sh\necho '2.1.99 (Claude Code)'", {"kind": "claude"}, "events cannot be read"),
        (
            "#!/bin/sh\necho '2.1.280 (Claude Code)'",
            {"kind": "claude", "relay": False},
            "cost cannot be read",
        ),
        ("#!/bin/sh\necho --json", {"kind": "codex"}, "cannot run the guard"),
    ],
)
def test_a_program_that_cannot_be_started_or_followed_is_refused(
    host, installed, script, settings, words
):
    (program := host.folder / "agent").write_text(script)
    program.chmod(0o755)
    env = {"ANTHROPIC_API_KEY": "k"}
    host.configure(agents.agent_table("mine", argv=[str(program)], env=env, **settings))
    with pytest.raises(AttemptError, match=re.escape(words)):
        installed("mine").probe()


def test_a_job_waits_for_its_agents_interpreter_and_doctor_says_so(host, remote):
    (program := host.folder / "agent").write_text("#!/no/python3\n")
    program.chmod(0o755)
    host.configure(agents.agent_table("mine", argv=[str(program)]))
    id = host.submit(repo=remote.url, agent="mine", prompt="Go.")
    assert "/no/python3" in host.once().stderr
    assert (host.show(id)["state"], host.show(id)["attempts"]) == ("queued", [])
    assert "/no/python3" in host.run("executor", "doctor", code=1).stdout


def test_installing_the_service_names_the_choice_of_account_that_it_will_not_see(host):
    host.env["CLAUDE_CODE_USE_BEDROCK"] = "1"
    said = host.run("executor", "install-service", "--user", "--print").stderr
    assert "will not see CLAUDE_CODE_USE_BEDROCK" in said
