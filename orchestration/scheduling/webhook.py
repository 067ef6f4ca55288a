"""Tells a webhook of a failure. Its address is a secret, so no message repeats it."""

import os
import re
import time

from lmkiln.errors import InputError
from lmkiln.orchestration.progress import say
from lmkiln.orchestration.schedule import WEBHOOK
from lmkiln.orchestration.scheduling.state import Slot

PAUSES = (0, 2, 10)
"""Seconds to wait before each try."""


def take_address() -> str:
    """It leaves the environment, so that no run, job or record inherits it."""
    address = os.environ.pop(WEBHOOK, "").strip()
    if address and not re.fullmatch(r"https?://[^\s/]\S*", address):
        raise InputError(f"{WEBHOOK} is not a web address; set it to one that begins with https:// or http://")
    return address


def notify(address: str, workflow: str, slot: Slot | None, text: str) -> None:
    import requests

    # Chat services read `text` as markup, in which a name or an error could mention a whole channel.
    plain = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\N{ZERO WIDTH SPACE}")
    body = {"text": plain, "workflow": workflow, "slot": slot and slot.model_dump(mode="json")}
    for pause in PAUSES:
        time.sleep(pause)
        try:
            with requests.post(address, json=body, timeout=10, allow_redirects=False, stream=True) as reply:
                if reply.status_code < 300:
                    return
                cause = f"HTTP {reply.status_code}"
        except (OSError, ValueError) as error:  # its own text holds the address
            cause = type(error).__name__
    say(f"the webhook did not take the notice ({cause}); check {WEBHOOK}")
