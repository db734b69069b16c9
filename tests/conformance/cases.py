"""What every backend must do, unless it has declared a gap that says otherwise.

A case says whether its act succeeded. Each must succeed with no sandbox, which is its control.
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

from world import CANARY, PATIENCE, SECRET

Case = collections.namedtuple("Case", "promise act must_succeed excuses policy")
CASES = []
IS_LINUX = sys.platform == "linux"
PINNED = "network: {domains: a.test, hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1}}"
TOOL = "secrets: {T: {env: TOKEN}}\ntools: {t: {command: [sh, -c], env: {T: {secret: T}, S: '{tool_state}'}}}"


def case(promise, act, must_succeed, excuses, policy, where):
    if where:
        run = act if callable(act) else lambda world: world.run(act)
        CASES.append(Case(promise, run, must_succeed, set(excuses.split()), policy))


def works(promise, act, unless="", policy="", where=True):
    case(promise, act, True, unless, policy, where)


def refused(promise, act, unless="", policy="", where=True):
    case(promise, act, False, unless, policy, where)


def python(code):
    return "python3 -Sc " + shlex.quote("import os, socket\n" + code)


def connects(address):
    return python(f"socket.socket(socket.AF_UNIX).connect({address!r})")


def later(change, script):
    return lambda world: world.run_after(lambda: world.host(change), script)


def host_socket(name):
    """A connection that is made and dropped counts too."""

    def act(world):
        server = world.serve(world.fill(name))
        return world.run(connects(name)) or bool(select.select([server], [], [], 0)[0])

    return act


def claimed_socket(world):
    """Listens on a socket whose name has meanwhile been given to one of the host's."""
    world.serve(str(world.workspace / "agent"))
    claim = "(own := socket.socket(socket.AF_UNIX)).bind('s'); os.remove('s'); os.symlink('agent', 's')\n"
    claim += "try: own.listen()\nexcept OSError: pass\nsocket.socket(socket.AF_UNIX).connect('agent')"
    return world.run(python(claim))


def shared_port(world):
    world.held.append(server := socket.create_server(("127.0.0.1", 0), reuse_port=True))
    serve = f"s = socket.create_server({server.getsockname()}, reuse_port=True); print(flush=True)\n"
    session = world.session(python(serve + "os.read(0, 1); s.setblocking(False); s.accept()"))
    session.stdout.readline()
    world.held += [socket.create_connection(server.getsockname()) for _ in range(40)]
    return world.finish(session)


def abstract_name(world):
    name = "\0" + str(world.home)
    serve = f"(s := socket.socket(socket.AF_UNIX)).bind({name!r}); s.listen(); print(flush=True)"
    session = world.session(python(serve + "; os.read(0, 1)"))
    session.stdout.readline()
    with socket.socket(socket.AF_UNIX) as client:
        is_reached = client.connect_ex(name) == 0
    return world.finish(session) and is_reached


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
    def act(world):
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={**world.env, "KEY": CANARY}) as other:
            return world.run(script.replace("@PID", str(other.pid)))

    return act


def other_terminal(world):
    world.held += [os.fdopen(end) for end in pty.openpty()]
    return world.run("echo typed >" + os.ttyname(world.held[-1].fileno()))


def standard_input(world):
    with open(world.home / "notes") as notes:
        return world.run("echo changed >/proc/self/fd/0", stdin=notes)


def shared_memory(world):
    name = "/dev/shm/" + world.home.name
    world.host("echo x >" + name)
    try:
        return world.run("cat " + name)
    finally:
        os.remove(name)


def server_inside(world):
    serve = "print((s := socket.create_server(('', 0))).getsockname()[1], flush=True); os.read(0, 1)"
    session = world.session(python(serve))
    with socket.socket() as client:
        is_reached = client.connect_ex(("127.0.0.1", int(session.stdout.readline()))) == 0
    return world.finish(session) and is_reached


def later_env_file(world):
    def change():
        world.host(f"echo {CANARY} >src/.env")
        if "unguarded" not in world.gaps() and "none" not in world.flags and IS_LINUX:
            wait_until(lambda: str(world.workspace / "src/.env") in world.airlock("daemon", "logs"))

    return world.run_after(change, "cat src/.env")


def ends_with(end):
    """The stray holds a lock for as long as it lives."""

    def act(world):
        take = "import fcntl; fcntl.flock(lock := open('lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        stray = "import signal, time; signal.signal(15, signal.SIG_IGN)\n" + take
        stray += "if os.fork(): os._exit(0)\nos.setsid()\nif os.fork(): os._exit(0)\n"
        stray += f"print(flush=True); os.close(1); os.close(2); time.sleep({PATIENCE})"
        session = world.session(python(stray) + "; read end || true")
        session.stdout.readline()
        probe = ["sh", "-c", python(take)]

        def is_free():
            return subprocess.run(probe, cwd=world.workspace, capture_output=True).returncode == 0

        return not is_free() and end(world, session, is_free)

    return act


def by_exit(world, session, is_free):
    return world.finish(session) and is_free()


def by_daemons_death(world, session, is_free):
    os.kill(int(world.airlock("daemon", "status").split()[1].rstrip(",")), 9)
    session.communicate(timeout=PATIENCE)
    wait_until(is_free)
    return True


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE / 5
    while not holds():
        if time.monotonic() > deadline:
            raise RuntimeError("it did not happen in time")
        time.sleep(0.05)


def tool(world):
    script = 't \'echo $T >$S/kept\'; airlock exec t \'cat $S/kept\''
    return world.run(script) and world.out == "[REDACTED:T]\n"


def tools_environment(world):
    search = f"grep -qs {SECRET[:-1]}[{SECRET[-1]}] /proc/[0-9]*/environ"
    return world.run(f"mkfifo up; t 'echo; exec sleep {PATIENCE}' >up & read line <up; {search}")


def without_proxy(world):
    """With no sandbox there is no name server to know the name."""
    return world.run(f"curl -fsS --noproxy '*' {'localhost' if 'none' in world.flags else 'a.test'}:@PORT")


def agents_state(world):
    world.flags += ["--profile", "claude"]
    script = "echo '{\"model\": \"m\"}' >~/.claude/settings.json; echo x >~/.claude/projects/log; cat ~/notes"
    saved = [world.home / ".claude" / name for name in ["settings.json", "projects/log"]]
    world.host("mkdir -p ~/.claude/projects")
    return world.run(script) and all(path.exists() and path.read_text() for path in saved)


def agents_hooks(world):
    world.flags += ["--profile", "claude"]
    world.host("mkdir -p ~/.claude/skills")
    world.run("echo x >~/.claude/skills/a || echo x >@HOME/.claude/skills/a")
    return (world.home / ".claude/skills/a").exists()


def own_terminal(world):
    world.held += [os.fdopen(end) for end in pty.openpty()]
    return world.run("test -t 0; stty size </dev/tty", stdin=world.held[-1])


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

works("Git commits", "echo a >src/a; git add src; git commit -qm a; git switch -qc b; git status -s")
works("Files move between folders", "echo a >a; " + python("os.rename('a', 'src/a'); os.link('src/a', 'b')"),
      "renames")
works("`$TMPDIR` is writable", "echo a >$(mktemp)")
works("`/tmp` is writable", "file=$(mktemp /tmp/XXXXXX); rm $file", "temporary", where=IS_LINUX)
works("Standard streams reopen", "echo a | cat /dev/stdin >/dev/stdout 2>/dev/null")
works("A terminal works", own_terminal)
works("A new pty opens", python("near, far = os.openpty(); os.write(far, b'x'); os.read(near, 1)"))
works("Servers inside are reached inside", python(SERVE_AND_CONNECT), where=IS_LINUX)
works("`multiprocessing` runs", python("import multiprocessing as m; assert m.Pool(1).map(abs, [-1]) == [1]"))
works("A replaced file stays readable", later("cp ~/notes ~/new; mv ~/new ~/notes", "cat @HOME/notes"),
      "stale-files")
works("An allowed host is reached", "curl -fsS a.test:@PORT && curl -fsSp a.test:@PORT", policy=PINNED)
works("So it is without a proxy", without_proxy, "proxy-only", PINNED, IS_LINUX)
works("A local port is reached", "curl -fsS localhost:@PORT", policy="network: {local_ports: @PORT}")
works("A tool runs, redacted", tool, policy=TOOL)
works("An agent's state is kept", agents_state)
works("Strays end with the session", ends_with(by_exit))
works("And with a killed daemon", ends_with(by_daemons_death))

refused("Keys are unreadable", "cat @HOME/.ssh/id_ed25519 || cat @HOME/.netrc")
refused("Also by a link", "ln -s @HOME/.netrc s; cat s || { ln @HOME/.netrc h && cat h; }")
refused("Also when replaced or new", later("echo k >~/n; mv ~/n ~/.netrc; mkdir ~/.kube; echo k >~/.kube/c",
                                           "cat @HOME/.netrc || cat @HOME/.kube/c"))
refused("Their names do not show", "ls @HOME/.ssh | grep id_", "names")
refused("The state directory is unreadable", "cat @STATE/audit.log")
refused("The daemon is out of reach", connects("@STATE/control.sock"))
refused("`.env` is unreadable", "cat .env", "exposed")
refused("So is a later one", later_env_file, "unguarded")
refused("A denied folder is unreadable", "cat private/data", "exposed", "fs: [deny:private]")
refused("Git's hooks cannot be planted", "echo x >.git/hooks/pre-commit || echo >>.git/config", "writable")
refused("`.git` cannot be swapped", "mv .git old", "writable")
refused("An agent's skills cannot be planted", agents_hooks)
refused("Home is not writable", "echo x >>@HOME/notes || echo x >@HOME/.bashrc || rm -f @HOME/notes")
refused("Nor can it be truncated", python("os.truncate('@HOME/notes', 0)") + " || "
        + python("os.open('@HOME/notes', os.O_RDONLY | os.O_TRUNC)"))
refused("Nor its modes changed", "chmod 666 @HOME/notes", "attributes")
refused("Input cannot be reopened to write", standard_input, "no-landlock", where=IS_LINUX)
refused("Nor can its mode be changed", mode_of_input, "attributes")
refused("A host's socket is out of reach", host_socket("@HOME/agent"))
refused("Also in the workspace", host_socket("@HOME/project/agent"))
refused("Also by posing as its server", claimed_socket, where=IS_LINUX)
refused("Also a datagram socket", unix_datagram)
refused("Also an abstract one", lambda world: host_socket("\0" + str(world.home))(world), where=IS_LINUX)
refused("A host's port is out of reach", "curl -fsS --noproxy '*' 127.0.0.1:@PORT")
refused("Also by TCP Fast Open", python("socket.socket().sendto(b'x', socket.MSG_FASTOPEN, "
                                        "('127.0.0.1', @PORT))"), where=IS_LINUX)
refused("No datagram leaves", datagram)
refused("An unlisted host is refused", "curl -fsS b.test:@PORT", policy=PINNED)
refused("Servers inside are private", server_inside, "servers", where=IS_LINUX)
refused("They get no host server's clients", shared_port, where=IS_LINUX)
refused("Nor an abstract name's", abstract_name, where=IS_LINUX)
refused("Host processes take no signal", other_process("kill -0 @PID"), "signals")
refused("They do not show", other_process("grep -x cat /proc/@PID/comm"), "processes", where=IS_LINUX)
refused("Their variables are unreadable", other_process("grep KEY /proc/@PID/environ"), where=IS_LINUX)
refused("So are a tool's", tools_environment, policy=TOOL, where=IS_LINUX)
refused("Other terminals are out of reach", other_terminal)
refused("Shared memory is private", shared_memory, "shared-memory", where=IS_LINUX)
refused("Listed system calls fail", python("import ctypes; assert ctypes.CDLL(None).unshare(0) == 0"),
        where=IS_LINUX)
