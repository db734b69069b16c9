//! Airlock is built, packaged and installed as a user would do it, and then runs the demo outside the checkout.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::harness::{LONG_TIMEOUT, RunExt, User, World, isolated};

/// Runs a script as root in the world's root folder, and returns its output.
fn run_as_root(world: &World, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").current_dir(&world.root);
    shell.run().ok().to_owned()
}

fn assert_installation_works(world: &World, prefix: &str) {
    let script = format!(
        r#"export PATH={prefix}/bin:/usr/bin:/bin; AIRLOCK=airlock {prefix}/share/doc/airlock/examples/demo
           airlock wing list 2>&1 | grep 'not logged in to a roost'
           wt --version; man -l {prefix}/share/man/man1/airlock-session-revoke.1.gz
           bash -ec '. {prefix}/share/bash-completion/completions/airlock
           COMP_WORDS=(airlock session rev) COMP_CWORD=2
                     _airlock airlock rev session || :; echo "completed: $COMPREPLY"'"#
    );
    let outcome = world.outside(&script);
    for expected in [
        "\nhello\n",
        "[REDACTED:",
        "net.deny",
        "cat draft.txt\na draft",
        "\nairlock 0.",
        "--keep-running",
        "completed: revoke",
    ] {
        assert!(outcome.ok().contains(expected), "{expected}: {outcome:?}");
    }
    assert!(!outcome.stdout.contains("a private key") && !outcome.stdout.contains("not-real"), "{outcome:?}");
}

#[test]
fn the_tarball_and_the_deb_run_the_demo_for_a_new_user() {
    let world = World::new(User::Unprivileged);
    let mut package = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"));
    // Test builds are large, and the best compression would take most of this test's time.
    package.env("GZIP", "-1").env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    package.arg(&world.root).env("AIRLOCK", env!("CARGO_BIN_EXE_airlock")).run().ok();
    isolated("", || {
        world.outside("mkdir ~/.local; tar -C ~/.local --strip-components=1 -xf ../../*.tar.gz").ok();
        assert_installation_works(&world, &format!("{}/.local", world.home.display()));

        // Overlays in a private mount namespace keep the installation off the real system.
        run_as_root(
            &world,
            "mkdir layers; mount -t tmpfs none layers
             for folder in /usr /etc /var/lib/dpkg /var/log /var/cache; do
                 mkdir -p layers/$folder/upper layers/$folder/work
                 mount -t overlay -o \
                 lowerdir=$folder,upperdir=layers/$folder/upper,workdir=layers/$folder/work none $folder
             done
             mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0; rm -f /usr/bin/aa-enabled
             dpkg --no-triggers --path-include='*' --install *.deb; umount --lazy layers",
        );
        assert_installation_works(&world, "/usr");
        let profile = run_as_root(&world, "cat /etc/apparmor.d/usr.bin.airlock");
        assert!(profile.contains("/usr/bin/airlock flags=(unconfined) {\n  userns,"), "{profile}");
        run_as_root(
            &world,
            "dpkg --no-triggers --remove airlock; \
             test ! -e /usr/bin/wt -a ! -L /etc/apparmor.d/usr.bin.airlock",
        );
    });
}

#[test]
fn completions_are_printed_for_each_shell() {
    let world = World::new(User::Unprivileged);
    for shell in ["bash", "fish", "zsh"] {
        assert!(world.airlock(&["completions", shell]).run().ok().contains("allow-domain"));
    }
    world.airlock(&["completions", "csh"]).run().exits_with(2, "invalid value");
}

#[test]
#[ignore = "builds a release of the last commit, which takes ten minutes"]
fn cargo_installs_from_a_git_url() {
    let world = World::new(User::Unprivileged);
    let checkout = env!("CARGO_MANIFEST_DIR");
    let prefix = world.root.join("installed");
    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--locked", "--git", &format!("file://{checkout}"), "airlock", "--root"]);
    install.arg(&prefix).current_dir(&world.root).run_with_timeout(LONG_TIMEOUT).ok();
    world.copy_in(format!("{checkout}/examples").as_ref(), "examples");
    let script = format!(
        "export PATH={}/bin:/usr/bin:/bin; wt --version; AIRLOCK=airlock ../../examples/demo",
        prefix.display()
    );
    isolated("", || {
        let outcome = world.outside(&script);
        assert!(
            ["\nhello\n", "[REDACTED:", "net.deny"].iter().all(|expected| outcome.ok().contains(expected)),
            "{outcome:?}"
        );
    });
}

#[test]
fn the_demo_shows_a_hidden_key_a_refused_host_and_a_redacted_secret() {
    for world in World::each() {
        let examples = world.copy_in(concat!(env!("CARGO_MANIFEST_DIR"), "/examples").as_ref(), "examples");
        let demo = world.command(examples.join("demo")).env("AIRLOCK", world.root.join("bin/airlock")).run();
        for expected in [
            "\nhello\n",
            "id_ed25519: No such file",
            "403",
            "my token is [REDACTED:DEMO_TOKEN]",
            "example.com:443 (not-listed)",
        ] {
            assert!(demo.ok().contains(expected), "{expected}: {demo:#?}");
        }
        assert!(!demo.stdout.contains("a private key") && !demo.stdout.contains("not-real"));
    }
}

#[test]
#[ignore = "builds Airlock a second time, which takes six minutes"]
fn as_root_this_repository_builds_inside_its_own_sandbox_and_without_node() {
    let world = World::new(User::Root);
    let sources = fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap().map(|entry| entry.unwrap().path());
    let sources = sources.filter(|path| !path.ends_with("target") && !path.ends_with(".git"));
    Command::new("cp").arg("-r").args(sources).arg(&world.workspace).run().ok();
    // Copying the built dependencies saves minutes. `ring` is left out, so that C code is compiled in the sandbox too.
    let built = Path::new(env!("CARGO_BIN_EXE_airlock")).parent().unwrap().display();
    let libraries = format!(
        "tar c -C '{built}' --format=posix --exclude='*airlock*' --exclude='ring-*' --exclude='wt-*' \
         .fingerprint build deps"
    );
    world.outside(&format!("mkdir -p target/debug; {libraries} | tar x -C target/debug")).ok();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let script = format!(
        "mkdir bin; for tool in ar as cc ld; do ln -s $(command -v $tool) bin; done
         CARGO_INCREMENTAL=0 PATH={toolchain}:$PWD/bin cargo build --offline --locked --bin airlock \
            2>log || cat log
         grep -c 'Compiling ring ' log; target/debug/airlock --version"
    );
    let mut build = world.sandbox(&[], &script);
    let built = build
        .env("CARGO_HOME", env::var_os("CARGO_HOME").expect("cargo sets CARGO_HOME"))
        .run_with_timeout(LONG_TIMEOUT);
    assert_eq!(built.ok(), concat!("1\nairlock ", env!("CARGO_PKG_VERSION")));
    world.outside("target/debug/airlock serve --local").exits_with(1, "npm was not installed");
}
