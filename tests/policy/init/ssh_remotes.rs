//! Real git and ssh, against a real sshd.

use crate::harness::{Background, RunExt, User, World, isolated, wait_until};

/// Runs sshd with a private `/etc/passwd`, which gives the account `git` a shell and the server's home folder.
const SERVE: &str = r#"mount -t tmpfs none /run; mkdir -m 755 /run/sshd; install -m 600 "$0/host" /run
    { grep -v '^[^:]*:x:1:' /etc/passwd; echo "git:*:1:1::$HOME:/bin/sh"; } >/run/passwd
    mount --bind /run/passwd /etc/passwd
    exec /usr/sbin/sshd -Def /dev/null -h /run/host -p 2222 -o ListenAddress=$1 -o StrictModes=no \
        -o AuthorizedKeysFile=authorized -o AcceptEnv=GIT_PROTOCOL"#;

const SETUP: &str = r#"git init -q; git commit -q --allow-empty -m first; git remote add origin work:repo.git
    cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user
    echo "[forge.test]:2222 $(cat host.pub)" >known_hosts
    printf 'Host work\nHostName forge.test\nPort 2222\nUser git\nHost *\n' >config
    printf 'IdentityFile %s/user\nUserKnownHostsFile %s/known_hosts\n' $PWD $PWD >>config"#;

/// Gives `world` a repository whose remote is on an sshd that `server` runs at `address`.
fn serve_remote(world: &World, server: &World, address: &str) -> Background {
    world.outside(SETUP).ok();
    server.write("../authorized", &world.read("../.ssh/user.pub"));
    server.outside("for name in repo.git other.git repo; do git init -q --bare ~/$name; done").ok();
    let mut sshd = server.command_as(User::Root, "unshare");
    let sshd = sshd.args(["-m", "sh", "-ec", SERVE]).arg(world.home.join(".ssh")).arg(address).background();
    wait_until("sshd listens", || std::net::TcpStream::connect((address, 2222)).is_ok());
    sshd
}

#[test]
fn a_remote_whose_name_resolves_to_loopback_works() {
    isolated("127.0.0.1 forge.test", || {
        let (world, server) = (World::new(User::Unprivileged), World::new(User::Unprivileged));
        let _sshd = serve_remote(&world, &server, "127.0.0.1");
        for (branch, network) in [("looked-up", "{}"), ("pinned", "{hosts: {forge.test: 127.0.0.1}}")] {
            world.user_policy(&format!("network: {network}"));
            world.outside("rm -f airlock.yaml; airlock init; airlock trust --yes").ok();
            world.inside(&format!("git push -q origin main:{branch}")).ok();
            assert_eq!(server.outside(&format!("git -C ~/repo.git log --format=%s {branch}")).ok(), "first");
        }
    });
}

#[test]
fn an_ssh_alias_becomes_a_route_to_one_repository_that_cannot_be_forced() {
    User::both_in_parallel(|user| {
        isolated("10.9.0.1 forge.test", || {
            let (world, server) = (World::new(user), World::new(User::Unprivileged));
            let _sshd = serve_remote(&world, &server, "10.9.0.1");
            let refs =
                || server.outside("git -C ~/repo.git for-each-ref --format '%(refname:short) %(subject)'");

            world.outside("airlock init").ok();
            let policy = world.read("airlock.yaml");
            assert!(policy.contains(r#""ssh://forge.test:2222/repo.git": {git: push}"#), "{policy}");
            assert!(!policy.contains("\"work") && !policy.contains("//work"), "{policy}");
            // Git's packets end in zeros, which the redaction of this secret would hold back.
            world.user_policy("secrets: {ZEROS: {command: [echo, '0000000000ab']}}");
            world.outside("airlock trust --yes").ok();

            let work = "git push -q origin main main:topic; git commit -q --allow-empty -m second
                        git push -q origin main; git pull -q origin main
                        git clone -q work:repo /tmp/clone; git -C /tmp/clone log -1 --format=%s";
            assert_eq!(world.inside(work).ok(), "second");
            let rewrite = "head -c 500000 /dev/urandom >big; git add big; git commit -q --amend -m rewritten";
            world
                .inside(&format!("{rewrite}; git push -f origin main"))
                .fails_with("(airlock: forcing is not allowed");
            world.inside("git push origin :topic").fails_with("(airlock: deleting is not allowed");
            world
                .inside("git ls-remote work:other.git")
                .fails_with("no route to other.git on forge.test:2222");
            world.inside("airlock-git-ssh work id").fails_with("only fetches and pushes for git");
            world.inside("cat ~/.ssh/user").fails_with("No such file");
            assert_eq!(refs().ok(), "main second\ntopic first");

            world.trusted_policy(&policy.replace("{git: push}", "{git: fetch}"));
            world
                .inside("git fetch -q; git push origin main:new")
                .fails_with("pushing to this repository is not allowed");
            // Now the key is only in an ssh-agent.
            world.trusted_policy(&policy.replace("{git: push}", "{git: [push, force, delete]}"));
            world.outside("mv ~/.ssh/user ~/key").ok();
            world.inside("git push -f origin main :topic").fails_with("Permission denied");
            world
                .outside("ssh-agent sh -c 'ssh-add -q ~/key; airlock run git push -qf origin main :topic'")
                .ok();
            assert_eq!(refs().ok(), "main rewritten");
        });
    });
}

#[test]
fn remotes_are_rewritten_as_git_would_and_unsafe_or_unknown_ones_are_left_out() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let setup = "git init -q; git remote add origin corp:team/app; git remote add unknown work:repo.git
            git config --global url.https://forge.test/.insteadOf corp:
            git config --global url.ssh://git@forge.test:2200/.pushInsteadOf corp:
            git config -- remote.option.url '-oProxyCommand=touch ran:x'
            git remote add local ../x";
        world.outside(setup).ok();
        let outcome = world.outside("airlock init");
        outcome.exits_with(0, "the remote work:repo.git is left out");
        outcome.exits_with(0, "git remote has a URL that cannot be a route");
        let routes = world.json(&["explain"])["routes"].as_array().unwrap().clone();
        assert_eq!(
            routes.iter().map(|route| route["grant"].as_str().unwrap()).collect::<Vec<_>>(),
            [
                "fetch from https://forge.test/team/app",
                "fetch from and push to ssh://forge.test:2200/team/app, with your SSH key (no force, no delete)"
            ]
        );
    });
}
