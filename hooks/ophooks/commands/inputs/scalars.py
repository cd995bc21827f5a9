"""What kubectl makes of unquoted YAML. PyYAML differs on y, n, 1e3, 08, 0o7, 1:30 and dates."""

import math
import re
import struct

Scalar = str | bool | int | float | None

_SPELLINGS: dict[str, Scalar] = {
    **dict.fromkeys(["y", "yes", "true", "on"], True),
    **dict.fromkeys(["n", "no", "false", "off"], False),
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys([".inf", "+.inf", ".Inf", "+.Inf"], math.inf),
    **dict.fromkeys(["-.inf", "-.Inf"], -math.inf),
    **dict.fromkeys([".nan", ".NaN"], math.nan),
}
_WORDS = {
    spelling: value
    for word, value in _SPELLINGS.items()
    for spelling in (word, word.capitalize(), word.upper())
}
_INTEGERS = (
    (re.compile(r"[-+]?0[xX][0-9a-fA-F]{1,64}"), 16),
    (re.compile(r"[-+]?0[oO]?[0-7]{1,64}"), 8),
    (re.compile(r"[-+]?0[bB][01]{1,64}"), 2),
    (re.compile(r"[-+]?(?:0|[1-9][0-9]{0,19})"), 10),
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?")
_LARGEST_FLOAT32 = 3e38  # Nearly, so that no rounding overflows.


def resolve(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    for pattern, base in _INTEGERS:
        if pattern.fullmatch(digits) and -(2**63) <= (number := int(digits, base)) < 2**64:
            return number
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def as_key(value: str | bool | int | float) -> str:
    """Return the text that kubectl makes of a key, since JSON has no other keys."""
    if isinstance(value, bool):
        return str(value).lower()
    return _short_float(value) if isinstance(value, float) else str(value)


def _short_float(value: float) -> str:
    """Format like Go's %g, with the fewest digits that tell 32-bit numbers apart."""
    if math.isnan(value):
        return ".nan"
    if abs(value) > _LARGEST_FLOAT32:
        return ".inf" if value > 0 else "-.inf"
    packed = struct.pack("f", value)
    texts = (f"{struct.unpack('f', packed)[0]:.{digits}e}" for digits in range(9))
    text = next(one for one in texts if struct.pack("f", float(one)) == packed)
    return repr(float(text)).removesuffix(".0") if -4 <= int(text.split("e")[1]) < 6 else text
