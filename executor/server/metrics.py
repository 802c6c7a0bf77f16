"""`GET /metrics`, outside the versioned API, where Prometheus looks by default."""

from fastapi import Request, Response
from prometheus_client.exposition import choose_encoder

from executor.monitoring.metrics import registry
from executor.server.access import PEOPLE, bearer_digest


def scrape(request: Request) -> Response:
    services = request.app.state.services
    services.gate.admit(bearer_digest(request), PEOPLE)
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(registry(services.store)), headers={"Content-Type": content_type})
