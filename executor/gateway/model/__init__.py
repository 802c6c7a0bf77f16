"""This package relays an agent's requests to its model, so that the key stays outside the sandbox.

    agent ── loopback URL, placeholder ──► relay ── real key ──► the model's service
                                             └── tokens and cost ──► the attempt

`routes` decides which requests get the key, and `relay` carries them. `usage` reads the tokens in
an answer as it passes, `prices` turns them into dollars, and `meter` holds the caps. `signing`
proves a request to a cloud, and `refusals` tells when a service has refused the whole account.
"""
