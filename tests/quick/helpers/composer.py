"""Compose the data of a OnePasswordItem's spec directly, with no hook, cache or server."""

import pytest

from ophooks.base.metadata_keys import Copying
from ophooks.base.problems import Problem
from ophooks.kube.objects import Resource
from ophooks.onepassword import connect, lookup
from ophooks.resources import manifests
from ophooks.templates import recipes
from tests.quick.helpers.harness import manifest
from tests.support.account import Account


def parse(spec):
    return manifests.parse(Resource(manifest() | {"spec": spec}), Copying())


class Composer:
    """It has the vault Prod, which a test fills as it does the harness's."""

    def __init__(self):
        self.account = Account()
        self.vault = self.account.add_vault("Prod")
        self.downloads = []  # The names of the files that were read.

    def store(self, title, values=None, attach=None, **raw):
        return self.account.add_item(self.vault, title, values, attach, **raw)

    def raw_data(self, spec):
        request = parse(spec)
        items = {path: self._item(path) for path in request.source.paths}
        values = recipes.ItemValues(items, self._download, allow_empty=False)
        return recipes.compose(request.source.recipe, values, request.address).data

    def data(self, spec):
        return {key: value.decode() for key, value in self.raw_data(spec).items()}

    def problem(self, spec):
        with pytest.raises(Problem) as caught:
            self.raw_data(spec)
        return caught.value

    def _item(self, path):
        assert lookup.find_vault(connect.parse_vaults(self.account.served_vaults()), path.vault)
        listing = lookup.Listing(connect.parse_summaries(list(self.account.items.values())))
        item_id = listing.find(path.item).id
        return connect.parse_item(self.account.items[item_id], self.vault, item_id)

    def _download(self, _item, file):
        self.downloads.append(file.label)
        return self.account.files[file.id]
