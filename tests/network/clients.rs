//! Real clients, with no configuration of their own, reach an allowed server and fail on a refused one.
//! `compatibility/package_managers.rs` covers the package managers.

use crate::harness::{Authority, HttpServer, RunExt, TlsServer, User, World, isolated, wait_until};

/// Runs `script` with `$HOST` as an allowed name, and then as a refused name for the same server. Returns the
/// output of the allowed run.
fn reaches_only_the_allowed(world: &World, flags: &[&str], script: &str) -> String {
    let run = |host: &str| {
        world
            .sandbox(&[flags, &["--allow-domain", "api.test"]].concat(), &format!("HOST={host}; {script}"))
            .run()
    };
    let allowed = run("api.test");
    let refused = run("other.test");
    refused.fails_with("refused other.test");
    allowed.ok().to_owned()
}

fn trust_new_authority(world: &World) -> Authority {
    let authority = Authority::new(world);
    world.user_policy(&format!("network: {{{}}}", authority.network_keys()));
    authority
}

#[test]
fn curl_git_node_and_java_reach_an_allowed_server_over_https() {
    let world = World::new(User::Unprivileged);
    let files = HttpServer::serving_files(world.home.join("site"));
    let server = TlsServer::forwarding_to(&trust_new_authority(&world), &files.port);
    world.write("Fetch.java", include_str!("../fixtures/Fetch.java"));
    world
        .outside(
            "git init -q ~/site; cd ~/site; echo hello >page; git add .; git commit -qm first; \
             git update-server-info; cp .git/info/refs '.git/info/refs?service=git-upload-pack'",
        )
        .ok();
    for client in [
        "curl -fsS $URL/page",
        "git clone -q $URL/.git /tmp/copy; cat /tmp/copy/page",
        "node -e 'fetch(process.argv[1]).then(answer => answer.text()).then(console.log)' $URL/page",
        "java Fetch.java $URL/page",
    ] {
        assert_eq!(
            reaches_only_the_allowed(&world, &[], &format!("URL=https://$HOST:{}; {client}", server.port)),
            "hello"
        );
    }
}

#[test]
fn git_clones_over_ssh() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        trust_new_authority(&world);
        let setup = r#"git init -q ~/site; cd ~/site; echo hello >page; git add .; git commit -qm first
            cd ~/.ssh
            ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user
            echo "*.test $(cat host.pub)" >known_hosts"#;
        world.outside(setup).ok();
        let serve = r#"mount -t tmpfs none /run; mkdir -m 755 /run/sshd; install -m 600 ~/.ssh/host /run
            exec /usr/sbin/sshd -Def /dev/null -h /run/host -o ListenAddress=127.0.0.1 -o StrictModes=no \
                -o AuthorizedKeysFile=$HOME/.ssh/user.pub \
                -o "ForceCommand=setpriv --reuid 1 /usr/bin/env HOME=$HOME git upload-pack $HOME/site""#;
        let _server = world.command_as(User::Root, "unshare").args(["-m", "sh", "-ec", serve]).background();
        wait_until("sshd listens", || std::net::TcpStream::connect("127.0.0.1:22").is_ok());
        // ssh takes the home folder from the account, not from HOME.
        let clone = "GIT_SSH_COMMAND='ssh -i $HOME/.ssh/user -o UserKnownHostsFile=$HOME/.ssh/known_hosts' \
            git clone -q root@$HOST:site /tmp/copy; cat /tmp/copy/page";
        assert_eq!(reaches_only_the_allowed(&world, &["--allow-read", "~/.ssh/user"], clone), "hello");
    });
}

#[test]
fn psql_queries_a_database() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        trust_new_authority(&world);
        let serve = "cd $(ls -d /usr/lib/postgresql/*/bin | tail -1); ./initdb -NA trust -U me ~/db >&2; \
            ./pg_ctl -swD ~/db -l ~/db.log -o \"-k ''\" start
            echo ready; read end || ./pg_ctl -sD ~/db stop -m immediate";
        let mut server = world.command("sh").args(["-ec", serve]).background();
        assert_eq!(server.read_line(), "ready");
        let rows =
            reaches_only_the_allowed(&world, &[], "psql -h $HOST -U me -d postgres -Atc 'select 6 * 7'");
        assert_eq!((rows.as_str(), server.finish().ok()), ("42", ""));
    });
}
