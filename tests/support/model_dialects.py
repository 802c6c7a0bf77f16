"""A step of a script, as the events of each vendor's streaming API."""

import json
import shlex
from uuid import uuid4

from tests.support.model_steps import Background, Call, Say, Shell, Write

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 50  # Of every answer.


def messages(step, request):
    if isinstance(step, Say):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": step.text}
    else:
        call, stop = _claude_call(step), "tool_use"
        block = {"type": "tool_use", "id": _id("toolu"), "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    message = {
        "id": _id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
    }
    usage = {"output_tokens": OUTPUT_TOKENS}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(step, request):
    if isinstance(step, Say):
        content = [{"type": "output_text", "text": step.text}]
        item = {"type": "message", "id": _id("msg"), "role": "assistant", "content": content}
    else:
        call = _codex_call(step)
        item = {"type": "function_call", "id": _id("fc"), "call_id": _id("call")}
        namespace, _, name = call.name.rpartition(".")
        item |= {"name": name, "arguments": json.dumps(call.arguments)}
        item |= {"namespace": namespace} if namespace else {}
    response = {"id": _id("resp")}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]


def chat(step, request):
    events = [{"choices": [{"index": 0, "delta": {"content": step.text}}], "usage": None}]
    if request.get("stream_options", {}).get("include_usage"):
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        events.append({"choices": [], "usage": usage})
    return events


BY_PATH = {"/v1/messages": messages, "/v1/responses": responses, "/v1/chat/completions": chat}


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _claude_call(step):
    match step:
        case Shell():
            return Call("Bash", {"command": step.command})
        case Background():
            return Call("Bash", {"command": step.command, "run_in_background": True})
        case Write():
            return Call("Write", {"file_path": step.path, "content": step.content})
    return step


def _codex_call(step):
    match step:
        case Shell():
            return Call("exec_command", {"cmd": step.command, "yield_time_ms": 30_000})
        case Background():
            return Call("exec_command", {"cmd": step.command, "yield_time_ms": 250})
        case Write():
            command = f"printf %s {shlex.quote(step.content)} > {shlex.quote(step.path)}"
            return _codex_call(Shell(command))
    return step


def _id(prefix):
    return f"{prefix}_{uuid4().hex}"
