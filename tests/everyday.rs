//! Ordinary work, under the default policy.

use std::os::unix::process::CommandExt;

use crate::harness::{RunExt, Tmux, User, World};

const GIT_WORK: &str =
    "echo a >a; git add a; git commit -qm a; git switch -qc topic; echo b >b; git add b; git commit -qm b
    echo c >>b; git stash -q; git stash pop -q; git commit -qam c; git rebase -q --force-rebase HEAD~2
    git status --porcelain; git log --format=%s -3";

#[test]
fn git_works_in_a_clone_a_subfolder_a_worktree_and_a_submodule() {
    for place in [
        "cd .",
        "mkdir sub; cd sub",
        "git worktree add -q ~/linked; cd ~/linked",
        "git clone -q . ~/library; git -c protocol.file.allow=always submodule -q add ~/library module; cd module",
    ] {
        for world in World::each() {
            let setup = "git init -q; echo A=1 >.env; git add .; git commit -qm first";
            world.write("../work", GIT_WORK);
            let ran =
                world.outside(&format!("{setup}; {place}; airlock run sh -e ~/work; git status --porcelain"));
            assert_eq!((ran.ok(), ran.err.as_str()), ("c\nb\na", ""), "{place}");
        }
    }
}

#[test]
fn a_new_repository_can_be_made_inside() {
    for world in World::each() {
        assert_eq!(world.inside(&format!("git init -q; {GIT_WORK}")).ok(), "c\nb\na");
    }
}

#[test]
fn files_move_and_link_between_folders_also_beside_a_hidden_one() {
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
for family, address in [(socket.AF_INET, ('127.0.0.1', 0)), (socket.AF_UNIX, 'here'), (socket.AF_UNIX, '/tmp/s'), (socket.AF_UNIX, '\\0a')]:
    server = socket.socket(family); server.bind(address); server.listen()
    socket.socket(family).connect(server.getsockname())
print(os.ttyname(pty.openpty()[1]))";
    for world in World::each() {
        assert_eq!(world.airlock(&["run", "python3", "-c", script]).run().ok(), "/dev/pts/0");
        assert_eq!(world.inside("whoami; id -g").ok(), world.outside("whoami; id -g").ok());
    }
}

#[test]
fn dotenv_templates_and_checkouts_show_no_false_change() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; echo A=1 | tee .env >.env.example; git add .; git commit -qm first").ok();
    world.inside("echo B=2 | tee .env.sample >>.env.example").ok();
    world.inside("git add -A; git commit -qm second").ok();
    for (index, how) in ["--shared", "-c core.autocrlf=true"].into_iter().enumerate() {
        let script = format!(
            "git clone -q {how} . ~/copy{index}; cd ~/copy{index}; airlock run git status --porcelain"
        );
        assert_eq!(world.outside(&script).ok(), "", "{how}");
    }
}

#[test]
fn git_switches_to_a_remote_branch_and_pushes_a_new_one() {
    for world in World::each() {
        let setup = "git init -q --bare ~/.cache/origin; git clone -q ~/.cache/origin .; git commit -q --allow-empty -m m
            git push -q origin main main:theirs; cp .git/config ~/config";
        world.outside(setup).ok();
        let work = "git switch -q theirs; git commit -q --allow-empty -m more; git push -q
            git switch -qc mine; git push -q -u origin mine; git switch -qc other origin/main; git push -q";
        world.inside(work).ok();
        let pushed = world.outside(
            "cmp .git/config ~/config; git -C ~/.cache/origin branch --format '%(refname:short) %(subject)'",
        );
        assert_eq!(pushed.ok(), "main m\nmine more\nother m\ntheirs more");
    }
}

#[test]
fn hidden_files_do_not_stop_git_from_adding_or_stashing_everything() {
    for world in World::each() {
        world.outside("git init -q; git commit -q --allow-empty -m m; mkdir 'a [b]'; echo A=1 | tee .env >'a [b]/.env.local'").ok();
        let work = "touch new; git stash -qu; git stash pop >/dev/null; git add -A; git commit -qm new; git status --porcelain; git ls-files";
        assert_eq!(world.inside(work).ok(), "new");
        assert_eq!(world.outside("git status --porcelain").ok(), "?? .env\n?? \"a [b]/\"");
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
        else new (require('worker_threads').Worker)(`require('worker_threads').parentPort.postMessage('worker')`, {eval: true})
            .on('message', word => require('child_process').fork(__filename).on('message', more => console.log(word, more)))";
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
        let quiet = "--disable-background-networking --disable-component-update --disable-sync --no-first-run --no-proxy-server";
        let ran = world
            .inside(&format!("chromium --headless --no-sandbox --disable-gpu {quiet} --dump-dom page.html"));
        assert!(ran.ok().contains("<p id=\"p\">42</p>"), "{ran:?}");
    }
}

#[test]
fn standard_streams_reopen_by_name_on_a_terminal() {
    let world = World::new(User::Unprivileged);
    world.write("script", "echo out >/dev/stdout; echo err >/dev/stderr; echo fd >/dev/fd/1; cat <(echo piped); head -1 /dev/stdin | sed s/^/got-/");
    let tmux = Tmux::start(&world);
    tmux.enter("airlock run bash script");
    ["out", "err", "fd", "piped"].iter().for_each(|line| tmux.expect(line));
    tmux.enter("typed");
    tmux.expect("got-typed");
}

/// Starts the unprivileged user's daemon on a system that `change` has altered, in a mount namespace of its own.
fn on_altered_system(world: &World, change: &str, then: &str) -> String {
    let script = format!("{change}; exec setpriv --reuid 1 --regid 1 --groups 1,2 sh -ec \"$0\"");
    world.command("unshare").uid(0).gid(0).args(["-m", "sh", "-ec", &script, then]).run().ok().to_owned()
}

#[test]
fn ssh_takes_its_system_configuration_and_groups_keep_their_rights() {
    let world = World::new(User::Unprivileged);
    let change = "mount -t tmpfs -o mode=755 none /etc/ssh; mkdir /etc/ssh/ssh_config.d
        echo 'Include /etc/ssh/ssh_config.d/*.conf' >/etc/ssh/ssh_config; echo 'Port 2222' >/etc/ssh/ssh_config.d/port.conf
        echo group >../../shared; chown 0:2 ../../shared; chmod 640 ../../shared";
    let seen = on_altered_system(
        &world,
        change,
        "airlock run sh -ec 'ssh -TG a.test | grep ^port; cat ../../shared; whoami'",
    );
    assert_eq!(seen, format!("port 2222\ngroup\n{}", world.outside("whoami").ok()));
}

#[test]
fn a_system_without_bash_and_with_linked_resolver_settings_works() {
    let world = World::new(User::Unprivileged);
    let change = "cd ../..; mkdir etc run; cp -a /etc/. etc; echo linked >run/resolv.conf; ln -sf $PWD/run/resolv.conf etc/resolv.conf
        mount --bind etc /etc; mount --bind /dev/null /bin/bash; cd home/project";
    let script = "bash -c : 2>/dev/null || airlock run --allow-domain a.test getent hosts a.test";
    assert!(on_altered_system(&world, change, script).starts_with("127.77.0.1 "));
}
