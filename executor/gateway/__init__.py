"""This package is the only way out of a sandbox that has a network of its own.

    sandbox                                          outside
      any client ── proxy variables ──────────────┐
      any client ── stub DNS, ports 22, 80, 443 ──┼──► gateway ──► what `rules.py` allows
      any client ── a forwarded port ─────────────┤
      the worker ── its `Service`'s port ─────────┘    the service's handler

The sandbox's init makes sockets in its namespace and passes them out before the program starts.
The attempt binds them (`listeners.py`), and forks the gateway when the program first uses one
(`handle.py`). The gateway (`server.py`) serves each connection in a thread. It ends with the
program, before the sweep, so the sweep's proof that no process is left covers it too.

Most connections are tunnels. Those to registries are opened (`opened.py`), and only reads pass
(`reads.py`). The gateway answers them with a certificate (`authority.py`) that the sandbox is made
to trust (`trust.py`).

A worker asks for a port of its own with a `service.Service`:

    def handle(connection: socket.socket, outside: Outside) -> None:   # runs in the gateway
        with outside.connect("api.example.com", 443, tls=True) as upstream:
            outside.tell(Counted(tokens=3))

    service = Service(handle, messages=Counted, on_message=note)       # `note` runs in the attempt
    Program(..., env={"BASE_URL": f"http://127.0.0.1:{service.port}"}, service=service)

- `handle` is called in a thread for each connection, with a blocking socket that is closed when it
  returns. An `OSError` or an `h11.ProtocolError` ends that connection; any other exception ends the
  gateway, and the attempt is handed back. `http.Peer` speaks HTTP on either socket.
- The gateway is a fork, so the handler has the attempt's memory but none of its descriptors, and
  must import nothing. It is forked once for a program, so the handler's state lasts that long.
- `outside.connect` honours the company's proxy and CA, and is not bound by the job's rules.
- `outside.tell` sends a `process.messages.Message`. All that was told is delivered before
  `running` returns. When the program ends, its connections are shut down, and handlers have
  `server.LAST_WORDS` seconds in which to return.
- The port works under every `network` setting and with no sandbox, and only while that program
  runs. On the host's network any local process can connect to it, so a handler must ask for a
  token that only its worker was given.

`Program.reaches` lists further URLs that one program may reach by itself.
"""
