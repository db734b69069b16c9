//! The portal's local certificate authority, and its entry in the browsers' trust stores.

use super::server::Portal;
use crate::harness::{NOT_FOUND, RunExt, User, World};

const HTTPS: [&str; 3] = ["--https", "--listen", "0"];
const ROOT: &str = "../.airlock/local-tls/ca.pem";

#[test]
fn the_local_authority_is_valid_only_for_loopback() {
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

    // Even with the authority's key, no certificate for another name or address verifies.
    let sign = |name: &str| {
        world.outside(&format!(
            "openssl req -x509 -newkey ec -pkeyopt group:P-256 -noenc -keyout leaf.key -out leaf.pem \
             -subj /CN=leaf \
             -CA {ROOT} -CAkey ../.airlock/local-tls/ca.key -addext subjectAltName={name}
             openssl verify -CAfile {ROOT} leaf.pem"
        ))
    };
    for name in ["DNS:localhost", "IP:127.9.9.9", "IP:::1"] {
        sign(name).ok();
    }
    for name in ["DNS:example.test", "IP:10.0.0.1", "IP:::2"] {
        sign(name).exits_with(2, "permitted subtree violation");
    }

    world
        .outside("cp leaf.key ~/.airlock/local-tls/ca.key; airlock serve --local --https --listen 0")
        .exits_with(1, "is damaged");
}

#[test]
fn the_authority_can_be_added_to_and_removed_from_the_browsers_trust_stores() {
    for world in World::each() {
        let stores = ["~/.local/share/pki/nssdb", "~/.mozilla/firefox/a.default"];
        let in_each_store = |command: &str| {
            stores.map(|store| world.outside(&format!("cd {store}; {command}")).stdout).concat()
        };
        world.outside(&format!("mkdir -p {}", stores.join(" "))).ok();
        in_each_store("certutil -d sql:. -N --empty-password");
        let status = || world.airlock(&["local-cert", "status"]).run();
        status().exits_with(1, "no local certificate authority yet");

        assert_eq!(Portal::start(&world, &HTTPS).stop().matches("now trusts").count(), 2);
        assert_eq!(status().ok().matches("\ntrusted by").count(), 2);
        assert_eq!(in_each_store("certutil -d sql:. -L").matches(" C,, ").count(), 2);
        assert_eq!(in_each_store("certutil -d sql:. -K 2>&1").matches("no keys found").count(), 2);
        world.outside("ls ~/.local/share/pki/nssdb/key4.db").ok();
        world.inside("ls ~/.local/share/pki/nssdb/key4.db").fails_with(NOT_FOUND);
        // If this folder existed, Chromium would use it instead of the store with the user's certificates.
        assert!(!world.home.join(".pki").exists());
        assert!(!Portal::start(&world, &HTTPS).stop().contains("now trusts"));

        in_each_store(
            r#"certutil -d sql:. -M -t ,, -n "$(certutil -d sql:. -L | grep -o 'Airlock.*-....')""#,
        );
        status().exits_with(1, "not trusted");
        Portal::start(&world, &HTTPS).stop();
        assert_eq!(world.json(&["local-cert", "status"])["trusted"], true);

        let keys = || world.outside("cat ~/.airlock/local-tls/*").stdout;
        let before = keys();
        assert_eq!(world.outside("airlock local-cert remove").ok().matches("removed from").count(), 2);
        status().exits_with(1, "not trusted");
        assert!(!in_each_store("certutil -d sql:. -L").contains("Airlock") && keys() == before);
        assert_eq!(world.outside("airlock local-cert remove").ok().matches("was not in").count(), 2);
    }
}

#[test]
fn without_certutil_the_portal_serves_and_names_the_package_to_install() {
    let world = World::new(User::Unprivileged);
    let mut serve = world.airlock(&[&["serve", "--local"], &HTTPS[..]].concat());
    // A `certutil` that a session has planted on `PATH` must not be run.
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
