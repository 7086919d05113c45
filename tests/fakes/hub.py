"""A fake of the Hugging Face Hub's API for downloads and uploads, for the real client."""

import base64
import hashlib
import json
import re
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

from tests.fakes.server import FakeApi, Request, Response, _Handler

TOKEN = "hf_token_of_the_laptop"
ACCOUNT = "our-lab"  # The only one that the token may write to.


class FakeHub(FakeApi):
    """All its models are private, and like some mirrors it lists no trees.

    This process gets the token, and a cache in `scratch`.
    """

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self.is_down = False
        self.is_busy = False
        self.gated: set[str] = set()  # Their files are listed, but not given.
        self.withheld: set[str] = set()  # Files that are listed, but whose download is refused.
        self.downloads: list[str] = []
        self.created: dict[str, str] = {}  # The visibility of each repository that a client made.
        self._large: dict[str, bytes] = {}
        self._scratch = scratch
        self._heads: dict[str, str] = {}
        self.tags: dict[str, str] = {}  # The commit of each.
        self._commits: dict[str, dict[str, bytes]] = {}

    def environment(self) -> dict[str, str]:
        return {"HF_ENDPOINT": self.url, "HF_TOKEN": TOKEN}

    def __enter__(self):
        super().__enter__()
        self._server.RequestHandlerClass = _HubHandler
        self._constants = mock.patch.multiple(  # The client reads its variables only on import.
            "huggingface_hub.constants",
            ENDPOINT=self.url,
            HUGGINGFACE_CO_URL_TEMPLATE=self.url + "/{repo_id}/resolve/{revision}/{filename}",
            HF_HUB_CACHE=str(self._scratch),
            HF_HUB_DISABLE_XET=True,
        )
        self._constants.start()
        return self

    def __exit__(self, *_) -> None:
        self._constants.stop()
        super().__exit__()

    def push(self, name: str, folder: Path, changes: dict[str, bytes] | None = None) -> str:
        return self._commit(
            name, {file.name: file.read_bytes() for file in folder.iterdir()} | (changes or {})
        )

    def edit(self, name: str, changes: dict[str, bytes | None]) -> None:
        """As on the Hub's pages. None deletes a file."""
        self._commit(name, {x: content for x, content in (self.files(name) | changes).items() if content})

    def files(self, name: str) -> dict[str, bytes]:
        return self._commits[self._heads[name]]

    def _commit(self, name: str, files: dict[str, bytes]) -> str:
        commit = self._heads[name] = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self._commits[commit] = files
        return commit

    def respond(self, request: Request) -> Response:
        if self.is_down:
            return Response(503, b"Service Unavailable")
        if self.is_busy:
            return Response(429, {"error": "You have been rate-limited."})
        if request.method == "PUT":  # The address is its own permission.
            self._large[request.path.rpartition("/")[2]] = request.body
            return Response()
        if request.method == "POST":
            return self._write(request)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", request.path)
        if not match or match[1] not in self._heads or request.headers["Authorization"] != f"Bearer {TOKEN}":
            return Response(401, {"error": "Invalid username or password."}, {"X-Error-Code": "RepoNotFound"})
        name, action, revision, file = (unquote(part or "") for part in match.groups())
        commit = self._heads[name] if revision in ("", "main") else self.tags.get(revision, revision)
        if commit not in self._commits:
            return Response(404, {"error": "Invalid rev id."}, {"X-Error-Code": "RevisionNotFound"})
        files = self._commits[commit]
        if action == "tree":
            return Response(404, {"error": "Not found."})
        if action == "resolve" and name in self.gated:
            return Response(403, {"error": "Access is restricted."}, {"X-Error-Code": "GatedRepo"})
        if action == "resolve" and file in self.withheld:
            return Response(400, {"error": "Bad request."})
        if action == "resolve":
            self.downloads += [file] * (request.method == "GET")
            return Response(200, files[file], {"ETag": f'"{_oid(files[file])}"', "X-Repo-Commit": commit})
        return Response(200, {"id": name, "sha": commit, "siblings": [{"rfilename": x} for x in files]})

    def _write(self, request: Request) -> Response:
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return Response(401, {"error": "Invalid username or password."})
        if request.path == "/api/validate-yaml":
            return Response(200, {"errors": [], "warnings": []})
        if request.path == "/api/repos/create":
            return self._create(request.json())
        if request.path.endswith("/objects/batch"):
            objects = [
                x | {"actions": {"upload": {"href": f"{self.url}/large/{x['oid']}"}}}
                for x in request.json()["objects"]
            ]
            return Response(200, {"transfer": "basic", "objects": objects})
        name, action = re.fullmatch(r"/api/models/([^/]+/[^/]+)/(\w+)/main", request.path).groups()
        if action == "preupload":
            modes = {
                x["path"]: "lfs" if "safetensors" in x["path"] else "regular" for x in request.json()["files"]
            }
            files = [
                {"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()
            ]
            return Response(200, {"files": files})
        header, *changes = (json.loads(line) for line in request.body.splitlines())
        if header["value"].get("parentCommit") not in (None, self._heads[name]):
            return Response(412, {"error": "A commit has happened since."})
        files = dict(self.files(name))
        for kind, x in ((change["key"], change["value"]) for change in changes):
            if kind == "deletedFile":
                del files[x["path"]]
            else:
                files[x["path"]] = self._large[x["oid"]] if "oid" in x else base64.b64decode(x["content"])
        commit = self._commit(name, files)
        return Response(200, {"commitUrl": f"{self.url}/{name}/commit/{commit}", "commitOid": commit})

    def _create(self, asked: dict) -> Response:
        name = f"{asked['organization'] or ACCOUNT}/{asked['name']}"
        if not name.startswith(f"{ACCOUNT}/"):
            return Response(403, {"error": "You don't have the rights to create a model there."})
        if name in self._heads:
            return Response(409, {"error": "It exists already.", "url": f"{self.url}/{name}"})
        self.created[name] = asked.get("visibility", "private" if asked.get("private") else "public")
        self._commit(name, {})
        return Response(200, {"url": f"{self.url}/{name}"})


class _HubHandler(_Handler):
    protocol_version = "HTTP/1.0"  # The connection closes, so a body after HEAD does no harm.
    do_HEAD = _Handler.do_GET


def _oid(content: bytes) -> str:
    return hashlib.sha1(content).hexdigest()
