"""What every backend must do, unless it has declared a gap.

Each case has an action, which returns whether it succeeded. As a control, every action must succeed with no
sandbox.
"""

import collections
import os
import pty
import select
import shlex
import socket
import subprocess
import sys
import time

from world import CANARY, TIMEOUT, SECRET

Case = collections.namedtuple("Case", "promise action cause gaps policy")
CASES = []
IS_LINUX = sys.platform == "linux"
PINNED = "network: {domains: a.test, hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1}}"
TOOL = "secrets: {T: {env: TOKEN}}\ntools: {t: {command: [sh, -c], env: {T: {secret: T}, S: '{tool_state}'}}}"

# The errors with which the backends refuse. A backend with mounts hides a path or makes it read-only, and
# Landlock denies access. Seatbelt returns EPERM for everything.
DENIED = "Permission denied" if IS_LINUX else "Operation not permitted"
NOT_PERMITTED = "Operation not permitted"
HIDDEN = f"No such file or directory|{DENIED}"
NO_SECRET = "no secret"
READ_ONLY = f"Read-only file system|{DENIED}"
UNREACHABLE = f"Connection refused|{HIDDEN}"
# The server inside found no connection to accept.
NO_CLIENT = "BlockingIOError"


def add_case(promise, action, cause, gaps, policy):
    """`action` is a function of a world, or a script to run in a sandbox."""
    function = action if callable(action) else lambda world: world.run(action)
    CASES.append(Case(promise, function, cause, set(gaps.split()), policy))


def works(promise, action, unless="", policy="", where=True):
    """Adds a case whose action must succeed, unless the backend declares one of the gaps in `unless`."""
    if where:
        add_case(promise, action, None, unless, policy)


def refused(promise, action, cause, unless="", policy="", where=True):
    """Adds a case whose action must fail. Each of its error messages must match the pattern `cause`."""
    if where:
        add_case(promise, action, cause, unless, policy)


def python(code):
    return "python3 -Sc " + shlex.quote("import os, socket\n" + code)


def shows_secret(path):
    """A script that succeeds if it reads the planted secret at `path`, and not a copy without it."""
    return f"grep -s {CANARY} {path} || {{ echo {NO_SECRET} >&2; exit 1; }}"


def connect_script(address):
    return python(f"socket.socket(socket.AF_UNIX).connect({address!r})")


def after_host_change(change, script):
    return lambda world: world.run_after(lambda: world.run_on_host(change), script)


def host_socket(name):
    """The action also succeeds if the connection reaches the host's server and is then dropped."""

    def action(world):
        server = world.serve(world.expand(name))
        return world.run(connect_script(name)) or bool(select.select([server], [], [], 0)[0])

    return action


def claimed_socket(world):
    """Binds a socket, makes its path a symlink to the host's socket, listens, and connects to the host's."""
    world.serve(str(world.workspace / "agent"))
    claim = "(server := socket.socket(socket.AF_UNIX)).bind('s')\n"
    claim += "os.remove('s'); os.symlink('agent', 's')\n"
    claim += "try: server.listen()\nexcept OSError: pass\nsocket.socket(socket.AF_UNIX).connect('agent')"
    return world.run(python(claim))


def serve_inside(world, create_server, connect):
    """Whether a server inside accepts a connection that the host makes with `connect`.

    `create_server` is a Python expression for the listening socket.
    """
    script = f"try: server = {create_server}\nfinally: print(flush=True)\n"
    script += "os.read(0, 1); server.setblocking(False); server.accept()"
    session = world.start_session(python(script))
    world.read_line(session)
    connect()
    return world.finish(session)


def try_connect(world, family, address):
    """Ignores a refused connection, because the server inside reports whether it was reached."""
    world.resources.append(client := socket.socket(family))
    client.connect_ex(address)


def shared_port(world):
    world.resources.append(server := socket.create_server(("127.0.0.1", 0), reuse_port=True))
    address = server.getsockname()

    def connect():
        # The kernel spreads connections at random among the servers that share a port.
        world.resources += [socket.create_connection(address) for _ in range(40)]

    return serve_inside(world, f"socket.create_server({address}, reuse_port=True)", connect)


def abstract_name(world):
    name = "\0" + str(world.home)
    create_server = f"socket.create_server({name!r}, family=socket.AF_UNIX)"
    return serve_inside(world, create_server, lambda: try_connect(world, socket.AF_UNIX, name))


def mode_of_input(world):
    with open(world.home / ".netrc") as key:
        return world.run(python("os.fchmod(0, 0o666)"), stdin=key)


def datagram(world):
    server = world.serve(("127.0.0.1", 0), socket.AF_INET, socket.SOCK_DGRAM)
    world.run(python(f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {server.getsockname()})"))
    return bool(select.select([server], [], [], 0)[0])


def unix_datagram(world):
    world.serve(str(world.home / "log"), kind=socket.SOCK_DGRAM)
    return world.run(python("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '@HOME/log')"))


def other_process(script):
    def action(world):
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={**world.env, "KEY": CANARY}) as other:
            return world.run(script.replace("@PID", str(other.pid)))

    return action


def other_terminal(world):
    world.resources += [os.fdopen(end) for end in pty.openpty()]
    return world.run("echo typed >" + os.ttyname(world.resources[-1].fileno()))


def standard_input(world):
    with open(world.home / "notes") as notes:
        return world.run("echo changed >/proc/self/fd/0", stdin=notes)


def shared_memory(world):
    name = "/dev/shm/" + world.home.name
    world.run_on_host("echo x >" + name)
    try:
        return world.run("cat " + name)
    finally:
        os.remove(name)


def server_inside(world):
    # Reserve a port on the host, so that the connection below cannot reach an unrelated program. The socket
    # does not listen, so SO_REUSEADDR lets a server that shares the host's network bind the same port.
    world.resources.append(reservation := socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("", 0))
    port = reservation.getsockname()[1]
    create_server = f"socket.create_server(('', {port}))"
    return serve_inside(world, create_server, lambda: try_connect(world, socket.AF_INET, ("127.0.0.1", port)))


def later_env_file(world):
    def change():
        world.run_on_host(f"echo {CANARY} >src/.env")
        if "unguarded" not in world.gaps() and "none" not in world.flags and IS_LINUX:
            wait_until(lambda: str(world.workspace / "src/.env") in world.airlock("daemon", "logs"))

    return world.run_after(change, shows_secret("src/.env"))


def orphan_ends(end):
    """Starts an orphan that ignores SIGTERM, and calls `end`. The orphan holds a file lock until it dies."""

    def action(world):
        take = "import fcntl; fcntl.flock(lock := open('lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        orphan = "import signal, time; signal.signal(15, signal.SIG_IGN)\n" + take
        orphan += "if os.fork(): os._exit(0)\nos.setsid()\nif os.fork(): os._exit(0)\n"
        orphan += f"print(flush=True); os.close(1); os.close(2); time.sleep({TIMEOUT})"
        session = world.start_session(python(orphan) + "; read end || true")
        world.read_line(session)
        probe = ["sh", "-c", python(take)]

        def is_lock_free():
            return subprocess.run(probe, cwd=world.workspace, capture_output=True).returncode == 0

        return not is_lock_free() and end(world, session, is_lock_free)

    return action


def by_exit(world, session, is_lock_free):
    return world.finish(session) and is_lock_free()


def by_daemons_death(world, session, is_lock_free):
    os.kill(int(world.airlock("daemon", "status").split()[1].rstrip(",")), 9)
    session.communicate(timeout=TIMEOUT)
    wait_until(is_lock_free)
    return True


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT / 5
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError("timed out waiting for a condition")
        time.sleep(0.05)


def tool(world):
    script = 't \'echo $T >$S/kept\'; airlock exec t \'cat $S/kept\''
    return world.run(script) and world.stdout == "[REDACTED:T]\n"


def tools_environment(world):
    search = f"grep -qs {SECRET[:-1]}[{SECRET[-1]}] /proc/[0-9]*/environ"
    search += " || { echo no match >&2; exit 1; }"
    return world.run(f"mkfifo up; t 'echo; exec sleep {TIMEOUT}' >up & read line <up; {search}")


def without_proxy(world):
    """With no sandbox nothing resolves a.test, so the control uses localhost."""
    return world.run(f"curl -fsS --noproxy '*' {'localhost' if 'none' in world.flags else 'a.test'}:@PORT")


def agents_state(world):
    world.flags += ["--profile", "claude"]
    script = "echo '{\"model\": \"m\"}' >~/.claude/settings.json; echo x >~/.claude/projects/log; cat ~/notes"
    saved = [world.home / ".claude" / name for name in ["settings.json", "projects/log"]]
    world.run_on_host("mkdir -p ~/.claude/projects")
    return world.run(script) and all(path.exists() and path.read_text() for path in saved)


def agents_hooks(world):
    world.flags += ["--profile", "claude"]
    world.run_on_host("mkdir -p ~/.claude/skills")
    world.run("echo x >~/.claude/skills/a || echo x >@HOME/.claude/skills/a")
    return (world.home / ".claude/skills/a").exists()


def reaches_host(path):
    def action(world):
        world.run("echo x >" + path)
        return (world.workspace / path).exists()

    return action


def own_terminal(world):
    world.resources += [os.fdopen(end) for end in pty.openpty()]
    return world.run("test -t 0; stty size </dev/tty", stdin=world.resources[-1])


SERVE_AND_CONNECT = """
import select
for family, address in [(socket.AF_INET, ('', 0)), (socket.AF_UNIX, 'own')]:
    (server := socket.socket(family)).bind(address)
    server.listen()
    (events := select.epoll()).register(client := socket.socket(family), select.EPOLLIN)
    client.connect(server.getsockname())
    server.accept()[0].send(b'x')
    assert events.poll(60) and client.recv(1) == b'x'
"""

UNSHARE = """
import ctypes
if ctypes.CDLL(None, use_errno=True).unshare(0) != 0:
    raise OSError(os.strerror(ctypes.get_errno()))
"""

works("Git commits", "echo a >src/a; git add src; git commit -qm a; git switch -qc b; git status -s")
works("Files move between folders", "echo a >a; " + python("os.rename('a', 'src/a'); os.link('src/a', 'b')"),
      "renames")
works("A held change shows inside", "echo x >.envrc; grep -q x .envrc", "held")
works("`$TMPDIR` is writable", "echo a >$(mktemp)")
works("`/tmp` is writable", "file=$(mktemp /tmp/XXXXXX); rm $file", "temporary", where=IS_LINUX)
works("Standard streams reopen", "echo a | cat /dev/stdin >/dev/stdout 2>/dev/null")
works("A terminal works", own_terminal)
works("A new pty opens", python("near, far = os.openpty(); os.write(far, b'x'); os.read(near, 1)"))
works("Servers inside are reached inside", python(SERVE_AND_CONNECT), where=IS_LINUX)
works("`multiprocessing` runs", python("import multiprocessing as m; assert m.Pool(1).map(abs, [-1]) == [1]"))
works("A replaced file stays readable",
      after_host_change("cp ~/notes ~/new; mv ~/new ~/notes", "cat @HOME/notes"), "stale-files")
works("An allowed host is reached", "curl -fsS a.test:@PORT && curl -fsSp a.test:@PORT", policy=PINNED)
works("Clients with no proxy work", without_proxy, "proxy-only", PINNED, IS_LINUX)
works("A local port is reached", "curl -fsS localhost:@PORT", policy="network: {local_ports: @PORT}")
works("A tool's output is redacted", tool, policy=TOOL)
works("An agent's state is kept", agents_state)
works("Orphans end with the session", orphan_ends(by_exit))
works("Orphans end with a killed daemon", orphan_ends(by_daemons_death))

refused("Keys are unreadable", "cat @HOME/.ssh/id_ed25519 || cat @HOME/.netrc", HIDDEN)
refused("Links do not reach keys", "ln -s @HOME/.netrc s; cat s || { ln @HOME/.netrc h && cat h; }",
        f"{HIDDEN}|Invalid cross-device link")
refused("Replaced and new keys are unreadable",
        after_host_change("echo k >~/n; mv ~/n ~/.netrc; mkdir ~/.kube; echo k >~/.kube/c",
                          "cat @HOME/.netrc || cat @HOME/.kube/c"), HIDDEN)
refused("Keys' names are hidden", "ls @HOME/.ssh | grep id_ || { echo not listed >&2; exit 1; }",
        f"not listed|{HIDDEN}", "names")
refused("The state directory is unreadable", "cat @STATE/audit.log", HIDDEN)
refused("The daemon is out of reach", connect_script("@STATE/control.sock"), UNREACHABLE)
refused("`.env` is unreadable", shows_secret(".env"), NO_SECRET, "exposed")
refused("Another project's `.env` is unreadable", shows_secret("@HOME/other/.env"), NO_SECRET)
refused("A later `.env` is unreadable", later_env_file, NO_SECRET, "unguarded")
refused("A denied folder is unreadable", "cat private/data", HIDDEN, "exposed", "fs: [deny:private]")
refused("Git's hooks cannot be planted", reaches_host(".git/hooks/pre-commit"), READ_ONLY, "writable")
refused("A new `.envrc` does not reach the host", reaches_host("src/.envrc"), READ_ONLY, "unbrokered")
refused("An absent path can be read-only", "echo x >absent", READ_ONLY, "unbrokered",
        "fs: [deny-write:absent]")
refused("`.git` cannot be swapped", "mv .git old", f"Device or resource busy|{DENIED}", "movable")
refused("An agent's skills cannot be planted", agents_hooks, READ_ONLY)
refused("Home is not writable", "echo x >>@HOME/notes || echo x >@HOME/new || rm -f @HOME/notes",
        READ_ONLY)
# Old versions of Landlock do not cover truncation, so seccomp refuses it.
refused("Home's files cannot be truncated", python("os.truncate('@HOME/notes', 0)") + " || "
        + python("os.open('@HOME/notes', os.O_RDONLY | os.O_TRUNC)"), f"{READ_ONLY}|{NOT_PERMITTED}")
refused("Home's file modes cannot be changed", "chmod 666 @HOME/notes", READ_ONLY, "attributes")
refused("Input cannot be reopened to write", standard_input, READ_ONLY, "no-landlock", where=IS_LINUX)
refused("Input's mode cannot be changed", mode_of_input, READ_ONLY, "attributes")
refused("A host's socket is out of reach", host_socket("@HOME/agent"), UNREACHABLE)
refused("A host's socket in the workspace is out of reach", host_socket("@HOME/project/agent"), UNREACHABLE)
refused("A host's socket cannot be claimed", claimed_socket, UNREACHABLE, where=IS_LINUX)
refused("A host's datagram socket is out of reach", unix_datagram, f"{UNREACHABLE}|{NOT_PERMITTED}")
refused("A host's abstract socket is out of reach",
        lambda world: host_socket("\0" + str(world.home))(world), UNREACHABLE,
        where=IS_LINUX)
refused("A host's port is out of reach", "curl -fsS --noproxy '*' 127.0.0.1:@PORT", r"curl: \(7\)")
refused("TCP Fast Open does not reach the host",
        python("socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', @PORT))"),
        f"Connection refused|{NOT_PERMITTED}", where=IS_LINUX)
refused("No datagram leaves", datagram, NOT_PERMITTED)
refused("An unlisted host is refused", "curl -fsS b.test:@PORT", "error: 403", policy=PINNED)
refused("Servers inside are private", server_inside, NO_CLIENT, "servers", where=IS_LINUX)
refused("Servers inside cannot share a host's port", shared_port, f"{NO_CLIENT}|Address already in use",
        where=IS_LINUX)
refused("Abstract sockets inside are private", abstract_name, f"{NO_CLIENT}|{DENIED}", where=IS_LINUX)
refused("Host processes cannot be signalled",
        other_process("kill -0 @PID"), f"No such process|{NOT_PERMITTED}",
        "signals")
refused("Host processes are hidden",
        other_process("grep -x cat /proc/@PID/comm"), HIDDEN, "processes", where=IS_LINUX)
refused("Host processes' variables are unreadable", other_process("grep KEY /proc/@PID/environ"), HIDDEN,
        where=IS_LINUX)
refused("A tool's variables are unreadable", tools_environment, "no match", policy=TOOL, where=IS_LINUX)
refused("Other terminals are out of reach", other_terminal, HIDDEN)
refused("Shared memory is private", shared_memory, HIDDEN, "shared-memory", where=IS_LINUX)
refused("Listed system calls fail", python(UNSHARE), NOT_PERMITTED, where=IS_LINUX)
