"""A value that must show nowhere but in a Secret's data."""

import base64

CANARY = "canary-7f3a9c51e2b84d06"


def leaks(text):
    """Whether the canary is in a text: as it is, or inside base64 at any alignment."""
    encodings = (base64.b64encode(b"x" * shift + CANARY.encode()).decode() for shift in range(3))
    return CANARY in text or any(encoded[4:-4] in text for encoded in encodings)
