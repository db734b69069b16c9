//! Builds and package managers, in a new home folder that has no cache yet.

use std::path::Path;
use std::{env, fs};

use crate::harness::{Authority, HttpServer, RunExt, TlsServer, User, World, build_wheel};

/// Starts a registry on loopback that serves the files in `~/registry` over TLS. Returns the server and its URL.
fn registry(world: &World) -> (TlsServer, String) {
    let authority = Authority::new(world);
    let files = HttpServer::serving_files(world.home.join("registry"));
    world.user_policy(&format!("network: {{{}}}", authority.network_keys()));
    let server = TlsServer::forwarding_to(&authority, &files.port);
    let url = format!("https://api.test:{}", server.port);
    (server, url)
}

/// Runs `script` with the registry's host allowed, and returns its output. As a control, `script` must first fail with
/// the host refused, which shows that the package comes from the registry.
fn build_from(world: &World, registry: &TlsServer, script: &str) -> String {
    world.inside(script).fails_with("refused api.test");
    assert_eq!(registry.accepted(), 0);
    world.sandbox(&["--allow-domain", "api.test"], script).run().ok().to_owned()
}

#[test]
fn a_c_program_builds_and_runs() {
    for world in World::each() {
        world.write("hello.c", "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n");
        assert_eq!(world.inside("make -s hello; ./hello").ok(), "built");
    }
}

#[test]
fn a_local_npm_package_installs_with_no_cache_yet() {
    for world in World::each() {
        world.write(
            "lib/package.json",
            r#"{"name": "lib", "version": "1.0.0", "scripts": {"postinstall": "touch built"}}"#,
        );
        world.write("lib/index.js", "module.exports = 'installed'");
        world.write("package.json", "{}");
        let install = "npm pack --silent ./lib >/dev/null; npm install --silent --no-audit ./lib-1.0.0.tgz; \
            node -p 'require(\"lib\")'";
        assert_eq!(world.inside(install).ok(), "installed");
        world.inside("test -d ~/.npm/_cacache").ok();
        assert!(!world.home.join(".npm").exists());
    }
}

#[test]
fn npm_installs_from_a_registry() {
    let world = World::new(User::Unprivileged);
    let (registry, url) = registry(&world);
    world.write("../lib/package/package.json", r#"{"name": "lib", "version": "1.0.0"}"#);
    world.write("../lib/package/index.js", "module.exports = 'installed'");
    let version = format!(r#"{{"name": "lib", "version": "1.0.0", "dist": {{"tarball": "{url}/lib.tgz"}}}}"#);
    world.write(
        "../registry/lib",
        &format!(
            r#"{{"name": "lib", "dist-tags": {{"latest": "1.0.0"}}, "versions": {{"1.0.0": {version}}}}}"#
        ),
    );
    world.outside("tar czf ~/registry/lib.tgz -C ~/lib package; echo {} >package.json").ok();
    let script = format!(
        "npm install --silent --no-audit --no-update-notifier --fetch-retries 0 --registry {url} lib; \
         node -p 'require(\"lib\")'"
    );
    assert_eq!(build_from(&world, &registry, &script), "installed");
}

#[test]
fn pnpm_installs_a_workspace_and_a_package() {
    let world = World::new(User::Unprivileged);
    world.write("../lib/package/package.json", r#"{"name": "lib", "version": "1.0.0", "bin": "index.js"}"#);
    world.write(
        "../lib/package/index.js",
        "#!/usr/bin/env node\nconsole.log(require('util').format('installed'))",
    );
    world.write("../lib/package/.vscode/settings.json", "{}");
    world.write("pnpm-workspace.yaml", "packages: [app]");
    world.write("app/package.json", r#"{"name": "app", "dependencies": {"lib": "file:../lib.tgz"}}"#);
    world.outside("tar czf lib.tgz -C ~/lib package; echo {} >package.json").ok();
    let install = "pnpm install --silent --offline --config.update-notifier=false";
    let outcome = world.outside(&format!(
        "PATH={}:$PATH
         airlock run sh -ec '{install}; rm -r node_modules app/node_modules; {install}; app/node_modules/.bin/lib'",
        world.node_modules().join(".bin").display()
    ));
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("installed", ""));
}

/// Puts a wheel of the package `lib`, and its index page, in `~/registry/lib`.
pub fn write_wheel(world: &World) {
    world.write("../registry/lib/index.html", "<!DOCTYPE html><a href='lib-1.0-py3-none-any.whl'>lib</a>");
    build_wheel(world, "~/registry/lib");
}

#[test]
fn pip_installs_into_a_new_virtual_environment() {
    let world = World::new(User::Unprivileged);
    let (registry, url) = registry(&world);
    write_wheel(&world);
    world.inside("/usr/bin/python3 -m venv venv").ok();
    let script = format!(
        "venv/bin/pip install -q --disable-pip-version-check --retries 0 -i {url} lib; venv/bin/python -m lib"
    );
    assert_eq!(build_from(&world, &registry, &script), "installed");
}

#[test]
fn cargo_builds_from_a_registry() {
    let world = World::new(User::Unprivileged);
    let (registry, url) = registry(&world);
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    fs::create_dir(world.root.join("rust")).unwrap();
    for part in ["bin", "lib"] {
        world.copy_in(&toolchain.join(part), "rust");
    }
    world.write("../lib/dep-1.0.0/Cargo.toml", "[package]\nname = 'dep'\nversion = '1.0.0'\n");
    world.write("../lib/dep-1.0.0/src/lib.rs", "pub const WORD: &str = \"built\";");
    world.write("../registry/config.json", &format!(r#"{{"dl": "{url}/{{crate}}.crate"}}"#));
    let publish = r#"cd ~/registry; mkdir -p 3/d ~/.cargo; tar czf dep.crate -C ~/lib dep-1.0.0
        ln -s ../rust ~/toolchain
        printf '{"name":"dep","vers":"1.0.0","deps":[],"features":{},"cksum":"%.64s"}' \
            "$(sha256sum dep.crate)" >3/d/dep"#;
    world.outside(publish).ok();
    world.write(
        "../.cargo/config.toml",
        &format!("net.retry = 0\n[registries.local]\nindex = 'sparse+{url}/'\n"),
    );
    world.write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\n\
         dep = {version = '1', registry = 'local'}\n",
    );
    world.write("src/main.rs", "fn main() { println!(\"{}\", dep::WORD) }");
    let build =
        |flags: &str| world.outside(&format!("PATH=~/toolchain/bin:$PATH airlock run {flags} cargo run -q"));
    build("").fails_with("response 403");
    assert_eq!((registry.accepted(), build("--allow-domain api.test").ok()), (0, "built"));
    assert!(!world.home.join(".cargo/registry").exists());

    // The host's cargo gets the session's download, and then builds from its own cache. So does a new private layer.
    world.inside("cp -r ~/.cargo/registry downloaded; rm -r downloaded/src").ok();
    let offline = "cargo run -q --offline";
    let script = format!(
        "mv downloaded ~/.cargo/registry; PATH=~/toolchain/bin:$PATH; {offline}; airlock clean --caches >/dev/null
         airlock run sh -ec 'rm -r target; {offline}; echo broken | tee ~/.cargo/registry/src/*/dep*/src/lib.rs'; {offline}"
    );
    assert_eq!(world.outside(&script).ok(), "built\nbuilt\nbroken\nbuilt");
}

#[test]
fn maven_fetches_from_a_repository() {
    let world = World::new(User::Unprivileged);
    let (registry, url) = registry(&world);
    let model = "<modelVersion>4.0.0</modelVersion>";
    let parent = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>";
    world.write(
        "../registry/test/parent/1/parent-1.pom",
        &format!("<project>{model}{parent}<packaging>pom</packaging></project>"),
    );
    // The id `central` replaces Maven's default repository, so Maven contacts no other.
    let repository = format!("<repository><id>central</id><url>{url}</url></repository>");
    let pom = format!(
        "<project>{model}<parent>{parent}</parent><artifactId>app</artifactId>\
         <repositories>{repository}</repositories></project>"
    );
    world.write("pom.xml", &pom);
    // Java takes the home folder from the account, not from HOME.
    // The optimising compiler only slows down such a short run.
    let script = r#"MAVEN_OPTS="-Duser.home=$HOME -XX:TieredStopAtLevel=1" mvn -q -B -U validate"#;
    build_from(&world, &registry, script);
    world.inside("test -f ~/.m2/repository/test/parent/1/parent-1.pom").ok();
}
