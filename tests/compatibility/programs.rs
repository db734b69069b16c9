//! Python, Node, Chromium, ssh and shells work inside a sandbox.

use crate::harness::{RunExt, Tmux, User, World};

#[test]
fn files_can_be_moved_and_linked_next_to_a_hidden_file() {
    for world in World::each() {
        world.write("a/b/.env", "KEY=value");
        let script = "import os
os.mkdir('c'); open('a/b/new', 'w').close()
os.rename('a/b/new', 'c/moved'); os.link('c/moved', 'a/linked'); os.replace('a/linked', 'saved')";
        world.airlock(&["run", "python3", "-c", script]).run().ok();
        assert_eq!(world.read("saved"), "");
    }
}

#[test]
fn processes_inside_can_talk_to_each_other() {
    let script = "import multiprocessing, os, pty, socket
with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-1]) == [1]
for family, address in [(socket.AF_INET, ('127.0.0.1', 0)), (socket.AF_UNIX, 'here'), (socket.AF_UNIX, \
        '/tmp/s'), (socket.AF_UNIX, '\\0a')]:
    server = socket.socket(family); server.bind(address); server.listen()
    socket.socket(family).connect(server.getsockname())
print(os.ttyname(pty.openpty()[1]))";
    for world in World::each() {
        assert_eq!(world.airlock(&["run", "python3", "-c", script]).run().ok(), "/dev/pts/0");
        assert_eq!(world.inside("whoami; id -g").ok(), world.outside("whoami; id -g").ok());
    }
}

#[test]
fn asyncio_node_workers_and_socket_pairs_work() {
    let python = "import asyncio, socket
left, right = socket.socketpair(); left.send(b'pair'); print(right.recv(4).decode())
async def main():
    child = await asyncio.create_subprocess_exec('echo', 'child', stdout=asyncio.subprocess.PIPE)
    print((await child.communicate())[0].decode(), end='')
asyncio.run(main())";
    let node = "if (process.send) process.send('forked');
        else new (require('worker_threads').Worker)(
            `require('worker_threads').parentPort.postMessage('worker')`, {eval: true})
            .on('message', word => require('child_process').fork(__filename).on('message', \
            more => console.log(word, more)))";
    for world in World::each() {
        assert_eq!(world.airlock(&["run", "python3", "-c", python]).run().ok(), "pair\nchild");
        world.write("main.js", node);
        assert_eq!(world.inside("node main.js").ok(), "worker forked");
    }
}

#[test]
fn headless_chromium_renders_a_page() {
    for world in World::each() {
        world.write("page.html", "<p id=p></p><script>p.textContent = 6 * 7</script>");
        let quiet = "--disable-background-networking --disable-component-update --disable-sync \
            --no-first-run --no-proxy-server";
        let outcome = world
            .inside(&format!("chromium --headless --no-sandbox --disable-gpu {quiet} --dump-dom page.html"));
        assert!(outcome.ok().contains("<p id=\"p\">42</p>"), "{outcome:?}");
    }
}

#[test]
fn standard_streams_reopen_by_name_on_a_terminal() {
    let world = World::new(User::Unprivileged);
    world.write(
        "script",
        "echo out >/dev/stdout; echo err >/dev/stderr; echo fd >/dev/fd/1; cat <(echo piped); \
         head -1 /dev/stdin | sed s/^/got-/",
    );
    let tmux = Tmux::start(&world);
    tmux.enter("airlock run bash script");
    for line in ["out", "err", "fd", "piped"] {
        tmux.expect(line);
    }
    tmux.enter("typed");
    tmux.expect("got-typed");
}

/// In a private mount namespace, runs `change` as root and then `then` as the unprivileged user. Returns the output.
fn on_altered_system(world: &World, change: &str, then: &str) -> String {
    let script = format!("{change}; exec setpriv --reuid 1 --regid 1 --groups 1,2 sh -ec \"$0\"");
    world.command_as(User::Root, "unshare").args(["-m", "sh", "-ec", &script, then]).run().ok().to_owned()
}

#[test]
fn ssh_reads_its_system_configuration_and_group_permissions_apply() {
    let world = World::new(User::Unprivileged);
    let change = "mount -t tmpfs -o mode=755 none /etc/ssh; mkdir /etc/ssh/ssh_config.d
        echo 'Include /etc/ssh/ssh_config.d/*.conf' >/etc/ssh/ssh_config; \
        echo 'Port 2222' >/etc/ssh/ssh_config.d/port.conf
        echo group >../../shared; chown 0:2 ../../shared; chmod 640 ../../shared";
    let output = on_altered_system(
        &world,
        change,
        "airlock run sh -ec 'ssh -TG a.test | grep ^port; cat ../../shared; whoami'",
    );
    assert_eq!(output, format!("port 2222\ngroup\n{}", world.outside("whoami").ok()));
}

#[test]
fn a_system_without_bash_and_with_a_symlinked_resolv_conf_works() {
    let world = World::new(User::Unprivileged);
    let change = "cd ../..; mkdir etc run; cp -a /etc/. etc; echo linked >run/resolv.conf; \
        ln -sf $PWD/run/resolv.conf etc/resolv.conf
        mount --bind etc /etc; mount --bind /dev/null /bin/bash; cd home/project";
    let script = "bash -c : 2>/dev/null || airlock run --allow-domain a.test getent hosts a.test";
    assert!(on_altered_system(&world, change, script).starts_with("127.77.0.1 "));
}
