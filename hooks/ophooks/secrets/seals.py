"""Compare a Secret's data and its spec with the seals in its records, to tell what has changed."""

from ophooks.base import metadata_keys
from ophooks.base.formats import Keyring, Verdict
from ophooks.base.metadata_keys import RECORD
from ophooks.kube import managed_fields
from ophooks.kube.managed_fields import DATA
from ophooks.kube.objects import Secret, only
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import records
from ophooks.secrets.records import Record


def check_seal(secret: Secret, keyring: Keyring) -> Verdict:
    record = records.read(secret) or Record(secret.address)
    return keyring.check(secret.address, only(secret.data, record.keys), record.seal)


def is_changed(secret: Secret, keyring: Keyring) -> bool:
    return check_seal(secret, keyring) is Verdict.CHANGED


def sealed_spec(request: SecretRequest) -> tuple[str, dict[str, bytes]]:
    """Return the subject and the data of a spec's seal. Its literals may be secret."""
    return f"the spec of {request.address}", {"spec": request.source.spec}


def is_for_another_spec(request: SecretRequest, record: Record, keyring: Keyring) -> bool:
    if request.source.spec and record.spec_seal:
        return keyring.check(*sealed_spec(request), record.spec_seal) is Verdict.CHANGED
    return bool(request.source.spec or record.spec_seal)


def has_lost_keys(secret: Secret, keyring: Keyring) -> bool:
    """Whether a key of the selected record is gone, or is empty and was not written so."""
    record = records.read(secret)
    is_whole = record is None or all(map(secret.data.get, records.own_keys(secret, record)))
    return not is_whole and is_changed(secret, keyring)


def is_edited(secret: Secret, keyring: Keyring) -> bool:
    """Whether the selected record's keys were changed by hand, and not wiped."""
    record = records.read(secret)
    if not (record and any(map(secret.data.get, record.keys))):
        return False
    if not is_changed(secret, keyring) or records.own_keys(secret, record) != record.keys:
        return False
    if records.key_of(secret) == RECORD:
        return True
    if not (editor := managed_fields.last_editor(secret, record.keys)):
        # A key is gone. One of mittwald's annotations is put back only after an apply.
        is_generated = records.id_of(secret) == metadata_keys.GENERATED_RECORD_ID
        return not (is_generated or managed_fields.is_applied_after_us(secret))
    # In somebody else's Secret, a tool's apply is no edit, and nor is an empty placeholder.
    is_placeholder = not any(only(only(secret.data, record.keys), editor.names(DATA)).values())
    return not (editor.is_tool or is_placeholder)


def is_as_written(secret: Secret, keyring: Keyring) -> bool:
    """Whether the Secret is ours, and no repair is about to change its data again."""
    for each, record in zip(records.views(secret), records.read_all(secret), strict=True):
        has_outlived_manifest = each.namespace_owner and not (records.id_of(each) or each.owners)
        is_left = record.is_paused or (record.is_ignored and is_edited(each, keyring))
        is_looked_after = records.is_active(each) and not (is_left or has_outlived_manifest)
        has_all_keys = is_looked_after and records.own_keys(each, record) == record.keys
        if has_all_keys and check_seal(each, keyring) is not Verdict.SAME:
            return False
    return bool(records.read_all(secret))
