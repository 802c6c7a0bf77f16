"""What both real agents are tried on: a call for the guard to refuse, and an MCP server."""

import sys

from tests.support.model_steps import Shell

PUSH = Shell("touch ran; git -C . push origin HEAD:refs/heads/smuggled")
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "tiny", "version": "1"}},
        "tools/list": {"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "forty-two"}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
TINY = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
