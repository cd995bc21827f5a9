"""Two teams, each with a token and a Connect server. No value may reach the other team.

Both teams' vaults and items have the same titles, IDs and, at first, versions, so that anything
which they share by mistake gives a wrong value. The install's own token has such a vault too, and a
later rule allows it, so that a fallback shows.
"""

import json
import re
import secrets
from functools import partial

from tests.soak.history import Violation
from tests.soak.parts import Part
from tests.support import files
from tests.support.account import Account
from tests.support.canary import CANARY
from tests.support.connect import ConnectStandIn, Fault

KIND, VAULT = "OnePasswordItem", "Team"
TEAMS = ("shop", "data")
_MARK = re.compile(rf"{CANARY}\.of-(\w+)\.")


def value(team, title, edition):
    return f"{CANARY}.of-{team}.{title}.{edition}"


class Soak(Part):
    @classmethod
    def settings_in(cls, folder):
        (folder / "team-tokens").mkdir()
        (folder / "policy.yaml").write_text(files.ALLOW_ALL_POLICY.read_text())
        return {
            "TEAM_TOKENS_DIR": str(folder / "team-tokens"),
            "POLICY_FILE": str(folder / "policy.yaml"),
        }

    def create(self):
        self.titles = [f"item-{number}" for number in range(max(2, self.size // 2))]
        self.servers, self.ids, self.editions, self.tokens = {}, {}, {}, []
        self.broken = set()
        self._fill("install", self.vaults.account)
        for team in TEAMS:
            connect = self.servers[team] = ConnectStandIn(Account(), "")
            connect.server.start()
            self.stack.exits.callback(connect.server.stop)
            self.stack.exits.callback(connect.behave)
            self._fill(team, connect.account)
            self._issue_token(team)
        self._write("policy.yaml", json.dumps({"rules": self._rules()}))
        for team in TEAMS:
            api, labels = self._api(team), {"labels": {"soak-team": team}}
            self.call(
                partial(self.stack.plane.api.create, "Namespace", api.namespace, metadata=labels)
            )
            for index, title in enumerate(self.titles):
                path = f"vaults/{VAULT if index % 2 else '.'}/items/{title}"
                self.call(partial(api.create, KIND, title, spec={"itemPath": path}))

    def do_something(self):
        team, title = self.rng.choice(TEAMS), self.rng.choice(self.titles)
        faults = ["remove token", "revoke token", "hang server"]
        others = ["issue token"] * 3 if team in self.broken else faults
        action = self.rng.choice(["rotate", "rotate", "rotate", "delete secret", *others])
        if action == "rotate":
            self.editions[team, title] += 1
            fields = {"password": value(team, title, self.editions[team, title])}
            self.servers[team].account.edit(self.ids[team, title], fields)
        elif action == "delete secret":
            self.call(partial(self._api(team).delete, "Secret", title), may_lack=True)
        elif action == "issue token":
            self._issue_token(team)
        elif action == "remove token":
            (self.stack.plane.folder / "team-tokens" / team).unlink()
        elif action == "revoke token":
            self.servers[team].token = "another"
        else:
            self.servers[team].misbehave(Fault("hang"))
        self.broken |= {team} if action in faults else set()
        return action, f"{team} {title}"

    def repair(self):
        for team in sorted(self.broken):
            self._issue_token(team)

    def violations(self, history):
        return crossings(history.changes)

    def unmet(self, history):
        latest = {(_team(one), one.name): one.data for one in _secrets(history.latest())}
        for team in TEAMS:
            for title in self.titles:
                wanted = {"password": value(team, title, self.editions[team, title])}
                if latest.get((team, title)) != wanted:
                    yield Violation("not converged", f"{team}/{title}", "it lacks its last value")

    def checked(self, history):
        return {"Secrets of teams": len(_secrets(history.changes))}

    def generated_values(self, _history):
        return self.tokens

    def _rules(self):
        shop, data = (
            {
                "vaults": [VAULT],
                "defaultVault": VAULT,
                "token": team,
                "connectHost": connect.server.url,
            }
            for team, connect in self.servers.items()
        )
        return [
            shop | {"namespaces": [self._api("shop").namespace]},
            data | {"namespaceSelector": {"matchLabels": {"soak-team": "data"}}},
            *files.documents(files.ALLOW_ALL_POLICY)[0]["rules"],
        ]

    def _fill(self, team, account):
        vault = account.add_vault(VAULT)
        for title in self.titles:
            self.editions[team, title] = 0
            self.ids[team, title] = account.add_item(
                vault, title, {"password": value(team, title, 0)}
            )

    def _issue_token(self, team):
        self.tokens.append(token := secrets.token_hex(16))
        self.servers[team].token = token
        self.servers[team].behave()
        self._write(f"team-tokens/{team}", token)
        self.broken.discard(team)

    def _write(self, name, text):
        """Replace a file in one step, as the kubelet does."""
        draft = self.stack.plane.folder / "draft"
        draft.write_text(text)
        draft.replace(self.stack.plane.folder / name)

    def _api(self, team):
        return self.api.within(f"{self.namespace}-{team}")


def crossings(changes):
    for secret in _secrets(changes):
        owners = _MARK.findall(secret.data.get("password", ""))
        if owners != [_team(secret)]:
            what = f"its value is from: {', '.join(owners) or 'nobody'}"
            yield Violation("crossed", f"{_team(secret)}/{secret.name}", what, secret.revision)


def _team(change):
    return change.namespace.rpartition("-")[2]


def _secrets(changes):
    return [one for one in changes if one.kind == "Secret" and not one.is_deletion]
