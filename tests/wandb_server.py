"""The little of W&B's server that runs, `wandb sync` and saved workspaces need, on a loopback port.

It follows W&B's client. Each chunk of `file_stream` replaces a file's lines from its offset on, as in
core/internal/filestream. A resumed run takes its offsets, step and summary from `RunResumeStatus`, as in
core/internal/runbranch/resume.go.
"""

import gzip
import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
        if self.path.endswith("/file_stream"):
            for name, chunk in request.get("files", {}).items():
                lines = self.server.streams[self.path.split("/")[-2], name]
                lines.update(enumerate(chunk["content"], chunk["offset"]))
            self.reply({})
        else:
            self.reply({"data": self.server.answer(request["query"], request.get("variables") or {})})

    def do_PUT(self):
        self.server.uploads[self.path] = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reply({})

    def reply(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": "k" * 40, "WANDB_MODE": "online"}
        self.runs, self.streams, self.uploads, self.views = defaultdict(dict), defaultdict(dict), {}, []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, query, variables):
        project = {"id": "p", "name": "meta_exp", "entity": {"id": "e", "name": "lab"}}
        if "upsertBucket" in query:
            run_id = variables.get("name") or variables["id"]
            self.runs[run_id] |= {key: value for key, value in variables.items() if value}
            bucket = {"id": run_id, "name": run_id, "displayName": variables.get("displayName"), "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "query RunResumeStatus" in query:
            return {"model": project | {"bucket": self.resume_status(variables["name"])}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
        if "upsertView" in query:
            self.views.append(json.loads(variables["spec"]))
            return {"upsertView": {"view": {"id": "v", "name": variables["name"]}, "inserted": True}}
        if "query ArtifactType" in query:
            return {"project": None}
        if "createArtifact(" in query:  # as if the server had its files already
            sequence = {"latestArtifact": None}
            return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED", "artifactSequence": sequence}}}
        if "viewer" in query:
            return {"viewer": {"id": "u", "entity": "lab", "username": "lab", "flags": "{}", "teams": {"edges": []}}}
        return {}

    def resume_status(self, run_id):
        if run_id not in self.runs:
            return None
        history, events = self.lines(run_id, "wandb-history.jsonl"), self.lines(run_id, "wandb-events.jsonl")
        config = self.runs[run_id].get("config", "{}")
        return {
            "id": run_id,
            "name": run_id,
            "summaryMetrics": json.dumps(self.summary(run_id)),
            "logLineCount": len(self.lines(run_id, "output.log")),
            "historyLineCount": len(history),
            "eventsLineCount": len(events),
            "historyTail": json.dumps(history[-1:]),
            "eventsTail": json.dumps(events[-1:]),
            "config": config,
            "tags": self.runs[run_id].get("tags", []),
            "wandbConfig": json.dumps(json.loads(config).get("_wandb", {}).get("value", {})),
        }

    def lines(self, run_id, name):
        return [line for _, line in sorted(self.streams[run_id, name].items())]

    def history(self, run_id):
        return list(map(json.loads, self.lines(run_id, "wandb-history.jsonl")))

    def summary(self, run_id):
        return json.loads(["{}", *self.lines(run_id, "wandb-summary.json")][-1])

    def sync(self, folder):
        """Upload every offline run below the folder, as a user would."""
        command = [sys.executable, "-m", "wandb", "sync", "--yes", *sorted(folder.absolute().rglob("offline-run-*"))]
        subprocess.run(command, cwd=folder.parent, env=os.environ | self.environment, check=True, timeout=600)

    def die(self):
        self.shutdown()
        self.server_close()
