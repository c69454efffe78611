"""Teaching one model: through a server, or through a replica in this process."""

import shutil
import uuid
from urllib.parse import quote

from server import eventually
from softwood.versions import promote
from softwood_service.teaching import teach as teaching


def teach(replica, *examples):
    """Teach `{"row", "label", "id"?, "source"?}` as one batch, and give the reply."""
    lessons = [
        teaching.Lesson(e.get("id") or uuid.uuid4().hex, e["row"], e["label"], e.get("source"))
        for e in examples
    ]
    values = replica.latest.model.schema.parse([each.row for each in lessons])
    return teaching.teach(replica, teaching.Batch(lessons), values, 1000)


def deploy(bundle, folder):
    """Make a bundle the next version that serves, however it differs from the last."""
    promote(bundle.save(folder, staged=True))


class Pupil:
    """Each verb asserts the reply's `status`, and returns its JSON."""

    def __init__(self, server, name, version=None):
        self.server, self.name = server, name
        self.path = f"/v1/models/{name}" + (f"/versions/{version}" if version else "")

    def send(self, method, suffix="", status=200, **request):
        reply = self.server.client.request(method, self.path + suffix, **request)
        assert reply.status_code == status, reply.text
        return reply

    def teach(self, *examples, status=200, **options):
        body = {"examples": examples, **options}
        return self.send("POST", "/examples", status, json=body).json()

    def delete(self, id, status=200):
        return self.send("DELETE", f"/examples/{quote(id, safe='')}", status).json()

    def delete_matching(self, status=200, **query):
        return self.send("DELETE", "/examples", status, params=query).json()

    def change_classes(self, status=200, **body):
        return self.send("POST", "/classes", status, json=body).json()

    def predict(self, *rows, **query):
        return self.send("POST", "/predict", json={"rows": rows}, params=query).json()[
            "predictions"
        ]

    def explain(self, row):
        return self.send("POST", "/explain", json={"rows": [row]}).json()["explanations"][0]

    def describe(self, **query):
        return self.send("GET", params=query).json()

    def standing(self, **query):
        """What replicas must agree on."""
        description = self.describe(**query)
        return description["revision"], description["digest"]

    def examples(self, limit=5000, **query):
        """All pages of the list."""
        examples = []
        while True:
            page = self.send("GET", "/examples", params={"limit": limit, **query}).json()
            examples += page["examples"]
            if page["next"] is None:
                return examples
            query["after"] = page["next"]

    def ids(self, **query):
        return [example["id"] for example in self.examples(**query)]

    def remove(self):
        """Take the model off its server, without the wait that a missing folder is given."""
        self.server.client.post(f"/v2/repository/models/{self.name}/unload")
        shutil.rmtree(self.server.models / self.name, ignore_errors=True)

    def wait_for(self, version):
        # The first model that a server loads may have to be compiled for.
        eventually(lambda: self.server.client.get(self.path).json().get("version") == version, 300)
        return self
