"""What `ophooks validate` says of Reloader's annotations and of restart windows."""

import pytest
import yaml

from tests.quick.commands.validate.test_validate import only_remark, workload
from tests.support.authoring import remarks, validate
from tests.support.reloader import AUTO, DOMAIN, MATCH, named, window


def plain(kind, annotations, **metadata):
    metadata |= {"name": "app", "annotations": annotations}
    return yaml.safe_dump({"apiVersion": "v1", "kind": kind, "metadata": metadata})


@pytest.mark.parametrize(
    ("text", "level", "marker", "words"),
    [
        (workload(named("ConfigMap", "app-.*")), "warning", "app-.*", "no patterns"),
        (workload({}, {f"config.{DOMAIN}/reload": "a"}), "warning", DOMAIN, "Did you mean"),
        (workload({"reloder.stakater.com/auto": "true"}), "warning", "reloder", "Did you mean"),
        (workload({f"deployment.{DOMAIN}/pause-period": "1m"}), "warning", DOMAIN, "not serve"),
        (workload({f"{DOMAIN}/auto": True}), "warning", DOMAIN, "in quotes"),
        (workload(AUTO, kind="CronJob"), "warning", DOMAIN, "never starts"),
        (plain("ConfigMap", {f"{DOMAIN}/matches": "true"}), "warning", DOMAIN, "Did you mean"),
        (plain("ConfigMap", {}, labels=MATCH), "warning", DOMAIN, "as a label"),
        (workload(window("Mon 02:00-04:00 Berlin")), "error", "Berlin", "not a time zone"),
        (plain("Namespace", window("nightly")), "error", "nightly", "cannot be read"),
        (plain("Secret", window("never")), "warning", "never", "Nothing reads"),
        (workload({"ophooks/restart-windows": "never"}), "error", "never", "Did you mean"),
    ],
    ids=lambda text: text[-30:] if "\n" not in text else "",
)
def test_each_fault_is_told_once_on_its_line(text, level, marker, words):
    assert words in only_remark(text, level, marker)


@pytest.mark.parametrize(
    "text",
    [
        workload(AUTO | named("Secret", "a, b.c") | window("Sat,Sun 22:00-06:00 Asia/Tokyo")),
        plain("ConfigMap", MATCH | AUTO),
    ],
    ids=range(2),
)
def test_what_is_fine_is_counted_and_gets_no_remark(text):
    result = validate(text)
    assert (remarks(result), result.exit_code) == ([], 0)
    assert not result.stdout.startswith("0")
