"""Engine settings, taken from docs/engines.md so that the page cannot drift from what is tested."""

import re

from harness.gateway import Login
from harness.process import CHECKOUT
from harness.servers import S3

_PAGE = CHECKOUT / "docs" / "engines.md"


def snippet(name: str, login: Login | None = None, keys: S3 | None = None) -> str:
    """Returns the code block that opens with "```LANGUAGE name", with its placeholders filled in."""
    block = re.search(rf"^```\w+ {re.escape(name)}\n(.*?)^```$", _PAGE.read_text(), re.MULTILINE | re.DOTALL)
    if not block:
        raise LookupError(f"{_PAGE} has no code block named {name}")
    values: dict[str, str] = {}
    if login:
        values |= {
            "https://catalog.example.com": login.url,
            "WAREHOUSE": login.warehouse,
            "MY_ID": login.client_id,
            "MY_SECRET": login.secret,
        }
    if keys:
        values |= {
            "https://s3.example.com": keys.endpoint,
            "MY_S3_KEY": keys.access_key,
            "MY_S3_SECRET": keys.secret_key,
        }
    text = block[1]
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    return text


def properties(name: str, login: Login | None = None, keys: S3 | None = None) -> dict[str, str]:
    """Returns a code block of key=value lines."""
    lines = (line.partition("=") for line in snippet(name, login, keys).splitlines())
    return {key: value for key, _, value in lines if key and not key.startswith("#")}
