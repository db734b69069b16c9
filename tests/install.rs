//! The packages, installed as a user would and used outside the checkout.

use std::process::Command;

use crate::harness::{RunExt, User, World, isolated};

/// As root, in a script.
fn administer(world: &World, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").current_dir(&world.root);
    shell.run().ok().to_owned()
}

fn works_from(world: &World, prefix: &str) {
    let script = format!(
        r#"export PATH={prefix}/bin:/usr/bin:/bin; AIRLOCK=airlock {prefix}/share/doc/airlock/examples/demo
           airlock wing list 2>&1 | grep 'logged in to no roost'
           wt --version; man -l {prefix}/share/man/man1/airlock-session-revoke.1.gz
           bash -ec '. {prefix}/share/bash-completion/completions/airlock; COMP_WORDS=(airlock session rev) COMP_CWORD=2
                     _airlock airlock rev session || :; echo "completed: $COMPREPLY"'"#
    );
    let ran = world.outside(&script);
    for wanted in
        ["\nhello\n", "[REDACTED:", "net.deny", "\nairlock 0.", "--keep-running", "completed: revoke"]
    {
        assert!(ran.ok().contains(wanted), "{wanted}: {ran:?}");
    }
    assert!(!ran.out.contains("a private key") && !ran.out.contains("not-real"), "{ran:?}");
}

#[test]
fn the_tarball_and_the_deb_run_the_demo_for_a_new_user() {
    let world = World::new(User::Unprivileged);
    let mut package = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"));
    package.arg(&world.root).env("AIRLOCK", env!("CARGO_BIN_EXE_airlock")).run().ok();
    isolated("", || {
        world.outside("mkdir ~/.local; tar -C ~/.local --strip-components=1 -xf ../../*.tar.gz").ok();
        works_from(&world, &format!("{}/.local", world.home.display()));

        // The machine keeps none of this.
        administer(
            &world,
            "mkdir layers; mount -t tmpfs none layers
             for folder in /usr /etc /var/lib/dpkg /var/log /var/cache; do
                 mkdir -p layers/$folder/upper layers/$folder/work
                 mount -t overlay -o lowerdir=$folder,upperdir=layers/$folder/upper,workdir=layers/$folder/work none $folder
             done
             mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0; rm -f /usr/bin/aa-enabled
             dpkg --no-triggers --path-include='*' --install *.deb; umount --lazy layers",
        );
        works_from(&world, "/usr");
        let profile = administer(&world, "cat /etc/apparmor.d/usr.bin.airlock");
        assert!(profile.contains("/usr/bin/airlock flags=(unconfined) {\n  userns,"), "{profile}");
        administer(
            &world,
            "dpkg --no-triggers --remove airlock; test ! -e /usr/bin/wt -a ! -L /etc/apparmor.d/usr.bin.airlock",
        );
    });
}

#[test]
fn completions_are_printed_for_each_shell() {
    let world = World::new(User::Unprivileged);
    for shell in ["bash", "fish", "zsh"] {
        assert!(world.airlock(&["completions", shell]).run().ok().contains("allow-domain"));
    }
    world.airlock(&["completions", "csh"]).run().exits(2, "invalid value");
}

#[test]
#[ignore = "builds a release of the last commit, which takes ten minutes"]
fn cargo_installs_from_a_git_url() {
    let world = World::new(User::Unprivileged);
    let (checkout, prefix) = (env!("CARGO_MANIFEST_DIR"), world.root.join("installed"));
    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--locked", "--git", &format!("file://{checkout}"), "airlock", "--root"]);
    install.arg(&prefix).current_dir(&world.root).run().ok();
    world.import(format!("{checkout}/examples").as_ref(), "examples");
    let script = format!(
        "export PATH={}/bin:/usr/bin:/bin; wt --version; AIRLOCK=airlock ../../examples/demo",
        prefix.display()
    );
    isolated("", || {
        let ran = world.outside(&script);
        assert!(
            ["\nhello\n", "[REDACTED:", "net.deny"].iter().all(|wanted| ran.ok().contains(wanted)),
            "{ran:?}"
        );
    });
}
