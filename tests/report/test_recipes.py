"""The shell recipes of docs/guides/send-the-verdict.md, against a server that records requests."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.nightly.support import NightlyScenario, format_date
from tests.support import ROOT, local_only, require_executable

pytestmark = local_only


@pytest.fixture
def run_recipe(cli, tmp_path):
    """Return a function that runs the recipe with a URL variable, and returns its request."""
    require_executable("curl")
    require_executable("jq")
    nightly, requests = NightlyScenario(tmp_path), []
    nightly.write_inputs(1)
    assert cli("nightly", "--config", nightly.config, "--date", format_date(1)).status == 0

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.command, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        do_PUT = do_POST

    def run(url_variable, date):
        recipes = re.findall(
            r"```bash\n(.*?)```", (ROOT / "docs/guides/send-the-verdict.md").read_text(), re.S
        )
        (recipe,) = (recipe for recipe in recipes if f"${url_variable}" in recipe)
        variables = {"CONFIG": str(nightly.config), "DATE": date, "no_proxy": "127.0.0.1"}
        variables[url_variable] = f"http://127.0.0.1:{server.server_port}"
        script = f'irspark() {{ "{sys.executable}" -m irspark "$@"; }}\n{recipe}'
        subprocess.run(["bash", "-c", script], cwd=ROOT, env=os.environ | variables, check=True)
        return requests.pop()

    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield run
        server.shutdown()


def test_date_with_no_result_replaces_all_pushgateway_gauges(run_recipe):
    method, body = run_recipe("PUSHGATEWAY", format_date(2))
    assert method == "PUT"
    assert b"irspark_gate_passed 0.0" in body


def test_slack_receives_a_markdown_block(run_recipe):
    _, body = run_recipe("SLACK_WEBHOOK", format_date(1))
    (block,) = json.loads(body)["blocks"]
    assert block["type"] == "markdown"
    assert f"**{format_date(1)}: no baseline**" in block["text"]
