"""A view of an Event."""

from datetime import datetime

from ophooks.kube.objects import Resource, section

OURS = "ophooks"
ENGINE = "metacontroller"


class Event(Resource):
    @property
    def source(self) -> str:
        return str(section(self.raw, "source").get("component", ""))

    @property
    def reason(self) -> str:
        return str(self.raw.get("reason", ""))

    @property
    def message(self) -> str:
        """The text. Show only ours, since Metacontroller's can quote a refused Secret."""
        return str(self.raw.get("message", ""))

    @property
    def is_warning(self) -> bool:
        return self.raw.get("type") == "Warning"

    @property
    def subject(self) -> Resource:
        involved = section(self.raw, "involvedObject")
        return Resource({"kind": involved.get("kind", ""), "metadata": {"name": "", **involved}})

    @property
    def related_name(self) -> str | None:
        """The Secret that it concerns. Events of earlier releases name none."""
        return section(self.raw, "related").get("name")

    @property
    def time(self) -> datetime:
        written = self.raw.get("lastTimestamp") or self.metadata["creationTimestamp"]
        return datetime.fromisoformat(written)

    @property
    def order(self) -> tuple[datetime, int, str]:
        """A sort key: the time, which has whole seconds, and then the resourceVersion."""
        version = str(self.metadata.get("resourceVersion", ""))
        return self.time, len(version), version
