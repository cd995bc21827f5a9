"""Reading a kubeconfig. doctor/test_command.py has the choice among several."""

import pytest

from ophooks.kube import credentials
from ophooks.settings import SettingError
from tests.quick.helpers.kubeconfigs import context_file
from tests.support.canary import CANARY, leaks


def test_a_kubeconfig_that_cannot_work_is_refused_without_a_quote(tmp_path):
    path = tmp_path / "config"
    with pytest.raises(SettingError, match="names no server"):
        credentials.from_kubeconfig(context_file(path, "a", {}))
    with pytest.raises(SettingError, match=r'no current context\. Give --context one of "a"'):
        credentials.from_kubeconfig(context_file(path, "a", {}, current=False))
    for text in (f"token: [{CANARY}", CANARY):
        path.write_text(text)
        with pytest.raises(SettingError, match="not a usable kubeconfig") as caught:
            credentials.from_kubeconfig(str(path))
        assert not leaks(str(caught.value))
