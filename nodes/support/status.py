"""Messages for the line that the page shows under each of our nodes."""

from comfy_execution.utils import get_executing_context
from server import PromptServer


def _send(event: str, client: str | None, **data: object) -> None:
    if client:  # with none, it would go to every open page
        PromptServer.instance.send_sync(f"mvedit.{event}", data, client)


def send_status(kind: str, text: str) -> None:
    """From the running node. `kind` is "stage", "forecast", "notice" or "advice"."""
    if running := get_executing_context():
        _send(kind, PromptServer.instance.client_id, node=running.node_id, text=text)


def send_advice(text: str, node: str, client: str | None) -> None:
    _send("advice", client, node=node, text=text)
