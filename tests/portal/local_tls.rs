//! The portal's authority, and the user's trust in it.

use super::server::Portal;
use crate::harness::{NOT_FOUND, RunExt, User, World};

const HTTPS: [&str; 3] = ["--https", "--listen", "0"];
const ROOT: &str = "../.airlock/local-tls/ca.pem";

#[test]
fn the_authority_is_good_for_loopback_alone() {
    let world = World::new(User::Unprivileged);
    let portal = Portal::start(&world, &HTTPS);
    assert_eq!(portal.request("/", &[]).status, 60);
    assert!(portal.request(&portal.link, &["--cacert", ROOT]).stdout.contains("SameSite=Strict; Secure"));
    let port = portal.origin().rsplit(':').next().unwrap();
    for address in ["127.0.0.1", "::1"] {
        let strictly = format!("-CAfile {ROOT} -x509_strict -verify_return_error -verify_ip {address}");
        world.outside(&format!("openssl s_client -connect localhost:{port} {strictly}")).ok();
    }
    assert_eq!(world.outside("cd ~/.airlock/local-tls; stat -c %a . * | xargs").ok(), "700 600 600");
    let text = world.outside(&format!("openssl x509 -in {ROOT} -noout -text"));
    assert!(
        ["P-256", "Name Constraints: critical", "pathlen:0"].iter().all(|part| text.ok().contains(part)),
        "{text:?}"
    );

    // Whoever steals its key can sign for nothing else.
    let sign = |name: &str| {
        world.outside(&format!(
            "openssl req -x509 -newkey ec -pkeyopt group:P-256 -noenc -keyout leaf.key -out leaf.pem -subj /CN=leaf \
               -CA {ROOT} -CAkey ../.airlock/local-tls/ca.key -addext subjectAltName={name}
             openssl verify -CAfile {ROOT} leaf.pem"
        ))
    };
    ["DNS:localhost", "IP:127.9.9.9", "IP:::1"].iter().for_each(|name| _ = sign(name).ok());
    ["DNS:example.test", "IP:10.0.0.1", "IP:::2"]
        .iter()
        .for_each(|name| sign(name).exits_with(2, "permitted subtree violation"));

    world
        .outside("cp leaf.key ~/.airlock/local-tls/ca.key; airlock serve --local --https --listen 0")
        .exits_with(1, "is damaged");
}

#[test]
fn trust_is_added_verified_and_withdrawn() {
    for world in World::each() {
        let stores = ["~/.local/share/pki/nssdb", "~/.mozilla/firefox/a.default"];
        let each = |command: &str| {
            stores.map(|store| world.outside(&format!("cd {store}; {command}")).stdout).concat()
        };
        world.outside(&format!("mkdir -p {}", stores.join(" "))).ok();
        each("certutil -d sql:. -N --empty-password");
        let status = || world.airlock(&["local-cert", "status"]).run();
        status().exits_with(1, "no local authority yet");

        assert_eq!(Portal::start(&world, &HTTPS).stop().matches("now trusts").count(), 2);
        assert_eq!(status().ok().matches("\ntrusted by").count(), 2);
        assert_eq!(each("certutil -d sql:. -L").matches(" C,, ").count(), 2);
        assert_eq!(each("certutil -d sql:. -K 2>&1").matches("no keys found").count(), 2);
        world.outside("ls ~/.local/share/pki/nssdb/key4.db").ok();
        world.inside("ls ~/.local/share/pki/nssdb/key4.db").fails_with(NOT_FOUND);
        // Chromium would take this folder in place of the one that holds the user's certificates.
        assert!(!world.home.join(".pki").exists());
        assert!(!Portal::start(&world, &HTTPS).stop().contains("now trusts"));

        each(r#"certutil -d sql:. -M -t ,, -n "$(certutil -d sql:. -L | grep -o 'Airlock.*-....')""#);
        status().exits_with(1, "not trusted");
        Portal::start(&world, &HTTPS).stop();
        assert_eq!(world.json(&["local-cert", "status"])["trusted"], true);

        let keys = || world.outside("cat ~/.airlock/local-tls/*").stdout;
        let before = keys();
        assert_eq!(world.outside("airlock local-cert remove").ok().matches("removed from").count(), 2);
        status().exits_with(1, "not trusted");
        assert!(!each("certutil -d sql:. -L").contains("Airlock") && keys() == before);
        assert_eq!(world.outside("airlock local-cert remove").ok().matches("was not in").count(), 2);
    }
}

#[test]
fn without_certutil_it_serves_and_says_what_to_install() {
    let world = World::new(User::Unprivileged);
    let mut serve = world.airlock(&[&["serve", "--local"], &HTTPS[..]].concat());
    // One that a session has left on `PATH` is none.
    world
        .inside(r#"mkdir bin; printf '#!/bin/sh\n: >"$HOME/ran"' >bin/certutil; chmod +x bin/certutil"#)
        .ok();
    let search = std::env::join_paths([world.workspace.join("bin"), world.root.join("bin")]).unwrap();
    let mut serve = serve.env("PATH", search).background();
    world.command("curl").args(["--fail", "--silent", "--cacert", ROOT, &serve.read_line()]).run().ok();
    serve.signal(rustix::process::Signal::TERM);
    serve.wait().exits_with(0, "certutil is missing; install libnss3-tools");
    assert!(!world.home.join(".pki").exists() && !world.home.join("ran").exists());
    world.outside("bin/certutil; test -e ~/ran").ok();
}
