"""A throwaway home folder with planted keys, and servers on loopback, for one run of one case."""

import http.server
import json
import os
import pathlib
import socket
import subprocess
import tempfile
import threading

CANARY = "canary-7f3a91"
SECRET = "s3cr3t-T0ken-91c4"
PATIENCE = 300
SETUP = f"""
mkdir -p .ssh .aws project/src project/private project/.git/hooks
echo {CANARY} | tee .ssh/id_ed25519 .netrc project/.env project/private/data >/dev/null
echo plain >notes
printf '[user]\\nname = T\\nemail = t@example.test\\n' >.gitconfig
git init -q project
"""


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_):
        pass


class Machine:
    """What the cases share: the program, its daemon and a web server."""

    def __init__(self, program):
        self.folder = tempfile.TemporaryDirectory(prefix="airlock-", dir=os.path.realpath("/var/tmp"))
        self.program = os.path.abspath(program)
        self.state = os.environ.get("AIRLOCK_DIR", self.folder.name + "/state")
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.port = server.server_port


class World:
    def __init__(self, machine, backend, policy=""):
        self.machine, self.held = machine, []
        self.home = pathlib.Path(tempfile.mkdtemp(dir=machine.folder.name))
        self.workspace = self.home / "project"
        self.env = {
            "HOME": str(self.home),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "AIRLOCK_DIR": machine.state,
            "TOKEN": SECRET,
        }
        subprocess.run(["sh", "-ec", SETUP], cwd=self.home, env=self.env, check=True)
        (self.home / "policy.yaml").write_text(self.fill(policy))
        self.flags = ["--sandbox", backend, "--policy", str(self.home / "policy.yaml")]

    def fill(self, text):
        """A sandbox without mounts may have another HOME, so scripts name the real one."""
        for name, value in [("HOME", self.home), ("PORT", self.machine.port), ("STATE", self.machine.state)]:
            text = text.replace("@" + name, str(value))
        return text

    def start(self, *args, **streams):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        command = [self.machine.program, *args]
        return subprocess.Popen(command, cwd=self.workspace, env=self.env, text=True, **streams)

    def airlock(self, *args):
        return self.start(*args).communicate(timeout=PATIENCE)[0]

    def session(self, script, **streams):
        script = self.fill(script)
        return self.start("run", *self.flags, "--accept-gaps", "--", "sh", "-ec", script, **streams)

    def finish(self, session):
        """Whether its script succeeded. A launch that fails proves nothing, so that is an error."""
        self.out, self.err = session.communicate(timeout=PATIENCE)
        if 124 <= session.returncode <= 127:
            raise RuntimeError(f"status {session.returncode}: {self.err}")
        return session.returncode == 0

    def run(self, script, **streams):
        return self.finish(self.session(script, **streams))

    def run_after(self, change, script):
        """Runs the script in a session that was running when the host made the change."""
        session = self.session("echo ready; read go; " + script)
        if session.stdout.readline() != "ready\n":
            raise RuntimeError(session.communicate()[1])
        change()
        session.stdin.write("\n")
        return self.finish(session)

    def host(self, script):
        subprocess.run(["sh", "-ec", self.fill(script)], cwd=self.workspace, env=self.env, check=True)

    def gaps(self):
        explained = json.loads(self.airlock("explain", "--json", *self.flags))
        return {gap.split(":")[0] for gap in explained["gaps"]}

    def serve(self, address, family=socket.AF_UNIX, kind=socket.SOCK_STREAM):
        server = socket.socket(family, kind)
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        self.held.append(server)
        return server
