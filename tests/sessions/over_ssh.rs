//! `--remote`, against a real sshd in a network of the test's own.

use std::os::unix::process::CommandExt;

use crate::harness::{RunExt, Tmux, User, World, isolated, wait_until};

/// The account's own home and shell would not do, so sshd gets a `passwd` that has the far world's.
const SERVE: &str = r#"mount -t tmpfs none /run; mkdir -m 755 /run/sshd; install -m 600 "$0/host" /run
    sed "s|^\([^:]*:x:1:1:[^:]*\):.*|\1:$HOME:/bin/sh|" /etc/passwd >/run/passwd; mount --bind /run/passwd /etc/passwd
    exec /usr/sbin/sshd -Def /dev/null -h /run/host -o ListenAddress=127.0.0.1 -o StrictModes=no"#;

#[test]
fn remote_starts_drives_and_attaches_to_a_session_on_another_machine() {
    isolated("", || {
        let (near, far) = (World::new(User::Unprivileged), World::new(User::Unprivileged));
        // ssh takes the home folder from the account, not from HOME.
        let setup = format!(
            r#"cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user; cp user.pub {far}/.ssh/authorized_keys
            echo "127.0.0.1 $(cat host.pub)" >known_hosts; mkdir -p {far}/.local/bin ~/bin; ln -s {far}/../bin/airlock {far}/.local/bin
            printf 'Host far\nHostName 127.0.0.1\nHost *\nIdentityFile %s/user\nUserKnownHostsFile %s/known_hosts\nLogLevel quiet\n' $PWD $PWD >config
            printf '#!/bin/sh\nexec /usr/bin/ssh -F %s/config "$@"' $PWD >~/bin/ssh; chmod +x ~/bin/ssh"#,
            far = far.home.display()
        );
        near.outside(&setup).ok();
        std::os::unix::fs::symlink(near.home.join("bin/ssh"), near.root.join("bin/ssh")).unwrap();
        let _server = far
            .command("unshare")
            .uid(0)
            .gid(0)
            .args(["-m", "sh", "-ec", SERVE])
            .arg(near.home.join(".ssh"))
            .background();
        wait_until("sshd listens", || std::net::TcpStream::connect("127.0.0.1:22").is_ok());

        let id = near
            .outside(
                "airlock run --remote far -d -C '~/project' --name s sh -c 'echo \"$0\"; exec cat' --remote",
            )
            .ok()
            .to_owned();
        assert_eq!(far.json(&["session", "list"])[0]["id"], id);
        let text = "it's \"$(touch ~/ran)\" `x`; é \\ *";
        near.airlock(&["session", "send", "--remote=far", "s", text, "--enter"]).run().ok();
        near.outside("airlock session --remote far wait s --contains é").ok();
        wait_until("the text has been echoed and copied", || {
            near.outside("airlock session read s --remote far").ok() == format!("--remote\n{text}\n{text}")
        });
        near.outside("airlock session read absent --remote far").exits_with(1, "no session is called absent");
        near.outside("airlock session list --remote=-oProxyCommand=x").exits_with(2, "write it as for ssh");

        let tmux = Tmux::start(&near);
        tmux.enter("airlock attach s --remote far");
        tmux.expect("it's");
        tmux.resize(90, 30);
        tmux.enter("from-near");
        wait_until("the far terminal has followed", || {
            far.json(&["session", "list"])[0]["terminal"]["cols"] == 90
        });
        far.outside("airlock session wait s --contains from-near --timeout 60").ok();
        tmux.detach();
        near.outside("airlock session rename s t --remote far; airlock session kill t --remote far").ok();
        assert_eq!(far.events("session.end").len(), 1);
        assert!(!far.home.join("ran").exists() && !near.state.exists());
    });
}
