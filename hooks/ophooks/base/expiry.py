"""When a Secret stops working: at the end of a certificate in it, or at an item's expiry date."""

import contextlib
import hashlib
import re
import threading
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

import msgspec
from cachetools import LRUCache, cached

from ophooks.base import pem
from ophooks.base.formats import Moment
from ophooks.base.problems import Note, quoted

EXPIRING, EXPIRED = "Expiring", "Expired"
WARN_BEFORE = timedelta(days=14)

# The IDs of 1Password's built-in fields, and the labels that people give their own.
_FIELD_NAME = re.compile(r"expires([ _-]?(at|on))?|expir(y|ation)([ _-]?date)?", re.IGNORECASE)
# An unset date is 0 in Unix seconds, and a certificate with no end has the year 9999.
_YEARS = range(1971, 9999)


class Expiry(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    at: Moment
    key: str = ""  # The key that has the certificate,
    item: str = ""  # or the path of the item that has the date.

    def note(self, secret: str, now: datetime) -> Note | None:
        """Return the warning that is due from 14 days before. It is the same at every sync."""
        if self.at - now > WARN_BEFORE:
            return None
        what, remedy = f"The certificate in {quoted(self.key)}", "Replace it."
        if not self.key:
            what = f"The item {quoted(self.item)}"
            remedy = "Renew the credential, and update the item's date."
        reason, verb = (EXPIRED, "expired") if self.at <= now else (EXPIRING, "expires")
        when = f"{self.at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        message = f"{what} of the Secret {quoted(secret)} {verb} on {when}. {remedy}"
        return Note(EXPIRING, reason, message)


def of_fields(fields: Iterable[tuple[str, str, bytes]]) -> Expiry | None:
    """Return the earliest expiry date, given each field as its item's path, a name and a value."""
    dates = ((item, _date(value)) for item, name, value in fields if _FIELD_NAME.fullmatch(name))
    return min((Expiry(at, item=item) for item, at in dates if at), default=None)


def of_data(data: Mapping[str, bytes], known: Expiry | None) -> Expiry | None:
    """Return the earliest end of the certificates in the data, or `known` if it is an item's."""
    ends = ((key, _end(value)) for key, value in data.items() if b" CERTIFICATE-----" in value)
    expiries = [Expiry(at, key) for key, at in ends if at and at.year in _YEARS]
    return min([*expiries, *([known] if known and known.item else [])], default=None)


@cached(LRUCache(10_000), key=lambda value: hashlib.sha256(value).digest(), lock=threading.Lock())
def _end(value: bytes) -> datetime | None:
    return pem.expires_at(value)


def _date(value: bytes) -> datetime | None:
    """Read a date or a month as Connect or a service account gives it. A month lasts to its end."""
    text, at = value[:40].decode(errors="replace").strip(), None
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch("[0-9]{9,11}", text):
            at = datetime.fromtimestamp(int(text), UTC)
        elif re.fullmatch("20[0-9]{4}|[0-9]{2}/20[0-9]{2}", text):
            month = datetime.strptime(text, "%m/%Y" if "/" in text else "%Y%m").replace(tzinfo=UTC)
            at = (month + timedelta(days=31)).replace(day=1)
        elif re.match("[0-9]{4}-", text):
            at = datetime.fromisoformat(text).replace(microsecond=0)
            at = at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    return at if at and at.year in _YEARS else None
