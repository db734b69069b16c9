//! Extra root certificates, from the launcher's variables or from `network.extra_ca`.

use crate::harness::{Authority, READ_ONLY, RunExt, TlsServer, User, World};

#[test]
fn the_launchers_root_certificates_are_trusted_unless_a_sandbox_can_write_them() {
    let world = World::new(User::Unprivileged);
    let authority = Authority::new(&world);
    let server = TlsServer::echo(&authority, "h2");
    world.user_policy("network: {domains: api.test, hosts: {api.test: 127.0.0.1}}");
    world
        .outside(
            "cp ../../tls/ca.pem .; cat ../../tls/ca.pem ../../tls/key.pem >~/.ssh/both.pem; \
             openssl x509 -in ca.pem -outform der -out ca.der",
        )
        .ok();
    let script =
        format!("curl -fsS https://api.test:{}; test $(grep -c PRIVATE $SSL_CERT_FILE) = 0", server.port);
    world.inside(&script).exits_with(60, "certificate");
    for variable in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        world.sandbox(&[], &script).env(variable, world.home.join(".ssh/both.pem")).run().ok();
        world.sandbox(&[], &script).env(variable, "ca.pem").run().exits_with(60, "a sandbox can write it");
    }
    world.write("../bad.pem", "-----BEGIN CERTIFICATE-----\n!");
    world
        .sandbox(&[], "true")
        .env("NODE_EXTRA_CA_CERTS", world.home.join("bad.pem"))
        .run()
        .exits_with(0, "not valid PEM");
    let with = |file: &str, script: &str| {
        world.sandbox(&["--policy", &world.policy(&format!("network: {{extra_ca: {file}}}"))], script).run()
    };
    with("ca.der", &script).ok();
    with("ca.pem", "echo >>ca.pem").fails_with(READ_ONLY);
    with("~/.ssh/id_ed25519", "true").exits_with(125, "it is not a certificate");
    with("absent.pem", "true").exits_with(125, "No such file");
}
