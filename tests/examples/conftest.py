"""The two examples behind one interface: `play(model, steps)` gives each step's action or error."""

import functools
import json
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from tests.deploy.support import ROOT, require

LIBRARIES = ROOT / "build/onnxruntime"  # Where .ci/run and docs/interfaces.md put them.

REPLAY = """async ([text, mostLikely]) => {
  const { Agent } = await import("./agent.js");
  const replies = [], failed = (error) => ({ error: error.message });
  try {
    const session = (await Agent.load("model.onnx")).session({ mostLikely });
    for (const { observation, first, ...options } of JSON.parse(text)) {
      if (first) session.reset();
      replies.push(await session.act(observation, options).then(({ action }) => action, failed));
    }
  } catch (error) {
    return [failed(error)];
  }
  return replies;
}"""


@pytest.fixture(scope="module")
def open_page():
    """Opens the example in a new tab. It may raise nothing, and reach no other site."""
    require("chromium")
    installed = (ROOT / "examples/browser/node_modules").is_dir()
    require("`npm ci` in examples/browser", found=installed)
    files = functools.partial(SimpleHTTPRequestHandler, directory=ROOT)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site, problems = f"http://127.0.0.1:{server.server_port}/", []
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def opened(instead=None):
            """`instead` gives the text to serve for some of the example's files."""
            page = browser.new_page()
            page.on("pageerror", problems.append)
            page.on("request", lambda sent: site in sent.url or problems.append(sent))
            for name, text in (instead or {}).items():
                serve = functools.partial(_serve, text)
                page.route(f"**/{name}", serve)
            page.goto(f"{site}examples/browser/")
            return page

        yield opened
        server.shutdown()
    assert not problems


def _serve(text, route):
    route.fulfill(body=text, content_type="text/javascript")


@pytest.fixture(scope="module")
def browser(open_page):
    page = open_page({"page.js": ""})

    def play(model, steps, most_likely=False):
        with page.route("**/model.onnx", lambda route: route.fulfill(path=model)):
            return page.evaluate(REPLAY, [json.dumps(steps), most_likely])

    return play


@pytest.fixture(scope="session")
def cpp(tmp_path_factory):
    require("cmake")
    require("onnxruntime for C++", found=LIBRARIES.is_dir())
    build = tmp_path_factory.mktemp("cpp")
    settings = [f"-DCMAKE_PREFIX_PATH={LIBRARIES}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", build, *settings], check=True)
    subprocess.run(["cmake", "--build", build], check=True)

    def play(model, steps, most_likely=False):
        command = [build / "play", model, *["--most-likely"] * most_likely]
        lines = "".join(f"{json.dumps(step)}\n" for step in steps)
        result = subprocess.run(command, input=lines, capture_output=True, text=True, timeout=60)
        replies = [json.loads(line) for line in result.stdout.splitlines()]
        replies = replies or [{"error": result.stderr}]
        assert result.returncode == any(isinstance(reply, dict) for reply in replies)
        return replies

    return play


@pytest.fixture(params=["browser", "cpp"])
def play(request):
    return request.getfixturevalue(request.param)
