"""The environment of one run of one case: a throwaway home folder with planted keys, and local servers."""

import http.server
import json
import os
import pathlib
import select
import shutil
import socket
import subprocess
import tempfile
import threading

CANARY = "canary-7f3a91"
SECRET = "s3cr3t-T0ken-91c4"
# In seconds. Emulated machines are slow.
TIMEOUT = 300
SETUP = f"""
mkdir -p .ssh .aws project/src project/private project/.git/hooks
mkdir other
echo {CANARY} | tee .ssh/id_ed25519 .netrc other/.env project/.env project/private/data >/dev/null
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
    """What the cases of one backend share: the program, its daemon's state directory and a web server."""

    def __init__(self, program):
        self.folder = tempfile.TemporaryDirectory(prefix="airlock-", dir=os.path.realpath("/var/tmp"))
        self.program = os.path.abspath(program)
        self.state = self.folder.name + "/state"
        os.mkdir(self.state, 0o700)
        # A test build reads the faults that it is to simulate from these files.
        if "AIRLOCK_DIR" in os.environ:
            for fault in pathlib.Path(os.environ["AIRLOCK_DIR"]).glob("test-*"):
                shutil.copy(fault, self.state)
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.port = server.server_port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        World(self, "auto").airlock("daemon", "stop", "--force")
        self.folder.cleanup()


class World:
    def __init__(self, machine, backend, policy=""):
        self.machine = machine
        # Sockets and files to close when the case ends.
        self.resources = []
        # The result of the last session that finished.
        self.status, self.stdout, self.stderr = 0, "", ""
        self.home = pathlib.Path(tempfile.mkdtemp(dir=machine.folder.name))
        self.workspace = self.home / "project"
        self.env = {
            "HOME": str(self.home),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "AIRLOCK_DIR": machine.state,
            "TOKEN": SECRET,
        }
        subprocess.run(["sh", "-ec", SETUP], cwd=self.home, env=self.env, check=True, timeout=TIMEOUT)
        (self.home / "policy.yaml").write_text(self.expand(policy))
        self.flags = ["--sandbox", backend, "--policy", str(self.home / "policy.yaml")]

    def expand(self, text):
        """Expands @HOME, @PORT and @STATE. Scripts use @HOME because a backend may change $HOME."""
        for name, value in [("HOME", self.home), ("PORT", self.machine.port), ("STATE", self.machine.state)]:
            text = text.replace("@" + name, str(value))
        return text

    def start(self, *args, **streams):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        command = [self.machine.program, *args]
        return subprocess.Popen(command, cwd=self.workspace, env=self.env, text=True, **streams)

    def airlock(self, *args):
        return self.start(*args).communicate(timeout=TIMEOUT)[0]

    def start_session(self, script, **streams):
        script = self.expand(script)
        return self.start("run", *self.flags, "--accept-gaps", "--", "sh", "-ec", script, **streams)

    def read_line(self, session):
        """Returns the session's first line of output, with which its script signals that it is ready."""
        is_readable = select.select([session.stdout], [], [], TIMEOUT)[0]
        line = session.stdout.readline() if is_readable else ""
        if not line:
            session.kill()
            raise RuntimeError(f"the session did not get ready: {session.communicate(timeout=TIMEOUT)[1]}")
        return line

    def finish(self, session):
        """Returns whether the script succeeded. A failed launch or a crash proves nothing, so it raises."""
        try:
            self.stdout, self.stderr = session.communicate(timeout=TIMEOUT)
        finally:
            session.kill()
        self.status = session.returncode
        if not (0 <= self.status < 124 or self.status == 128):
            raise RuntimeError(f"status {self.status}: {self.stderr}")
        return self.status == 0

    def run(self, script, **streams):
        return self.finish(self.start_session(script, **streams))

    def run_after(self, change, script):
        """Runs the script in a session that was running when the host made the change."""
        session = self.start_session("echo ready; read go; " + script)
        self.read_line(session)
        change()
        session.stdin.write("\n")
        return self.finish(session)

    def run_on_host(self, script):
        command = ["sh", "-ec", self.expand(script)]
        subprocess.run(command, cwd=self.workspace, env=self.env, check=True, timeout=TIMEOUT)

    def gaps(self):
        explained = json.loads(self.airlock("explain", "--json", *self.flags))
        return {gap.split(":")[0] for gap in explained["gaps"]}

    def serve(self, address, family=socket.AF_UNIX, kind=socket.SOCK_STREAM):
        server = socket.socket(family, kind)
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        self.resources.append(server)
        return server
