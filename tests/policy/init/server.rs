//! A private registry and git host, at `https://api.test` and `https://other.test:8443`.

use crate::harness::{Authority, Background, Outcome, RunExt, SECRET, TlsServer, User, World, isolated};

pub struct Server {
    pub world: World,
    /// The port at which the server has no TLS.
    pub plain_port: String,
    _tls: [TlsServer; 2],
    _process: Background,
}

impl Server {
    /// Runs `test` in a network of its own. The server serves `~/../served`, and accepts [`SECRET`].
    pub fn run_as(user: User, test: impl FnOnce(&Self) + Send) {
        isolated("127.0.0.1 api.test other.test", || {
            let world = World::new(user);
            let authority = Authority::new(&world);
            world.user_policy(&format!("network: {{extra_ca: {}/ca.pem}}", authority.folder.display()));
            world.write("../../server.py", include_str!("../../fixtures/private_server.py"));
            world.outside("mkdir ../../served; : >../../served.log").ok();
            let paths = ["server.py", "served"].map(|name| world.root.join(name));
            let mut process = world.command("/usr/bin/python3").args(paths).background();
            let plain_port = process.read_line();
            let tls = [443, 8443].map(|port| TlsServer::forwarding_at(port, &authority, &plain_port));
            test(&Self { world, plain_port, _tls: tls, _process: process });
        });
    }

    pub fn run_as_both(test: impl Fn(&Self) + Sync) {
        User::both_in_parallel(|user| Self::run_as(user, &test));
    }

    pub fn serve(&self, path: &str, content: &str) {
        self.world.write(&format!("../../served/{path}"), content);
    }

    /// Removes and returns the requests so far, one on each line.
    pub fn take_requests(&self) -> String {
        self.world.outside("cat ../../served.log; : >../../served.log").ok().to_owned()
    }

    /// Runs `init` with the shell's assignments `variables`, approves the policy, and returns its text.
    #[track_caller]
    pub fn init(&self, variables: &str) -> String {
        self.world.outside(&format!("{variables} airlock init; airlock trust --yes")).ok();
        let policy = self.world.read("airlock.yaml");
        assert!(!policy.contains(SECRET) && !policy.contains(self.world.root.to_str().unwrap()), "{policy}");
        policy
    }

    /// Runs `script` in a session that is started with the assignments `variables`. No output may have the token.
    #[track_caller]
    pub fn inside(&self, variables: &str, script: &str) -> Outcome {
        let start = format!("{variables} airlock run sh -ec \"$0\"");
        let outcome = self.world.command("sh").args(["-c", &start, script]).run();
        assert!(!outcome.stdout.contains(SECRET) && !outcome.stderr.contains(SECRET), "{outcome:#?}");
        outcome
    }

    /// Serves the npm package `name`, with its index under `registry` and its archive outside that path.
    pub fn serve_npm_package(&self, origin: &str, registry: &str, name: &str) {
        self.world
            .write("../lib/package/package.json", &format!(r#"{{"name": "{name}", "version": "1.0.0"}}"#));
        self.world.write("../lib/package/index.js", "module.exports = 'installed'");
        let folder = if registry.starts_with("public") { "public" } else { "files" };
        let pack =
            format!("mkdir -p ~/../served/{folder}; tar czf ~/../served/{folder}/lib.tgz -C ~/lib package");
        self.world.outside(&pack).ok();
        let version = serde_json::json!({
            "name": name, "version": "1.0.0", "dist": {"tarball": format!("{origin}/{folder}/lib.tgz")},
        });
        let index = serde_json::json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
        self.serve(&format!("{registry}/{name}"), &index.to_string());
    }

    /// Makes the workspace a repository with one commit, which `https://api.test/team/app.git` has too. Git's helper
    /// `store` has the credential.
    pub fn add_remote(&self) {
        let script = "git init -q; git commit -q --allow-empty -m first; git clone -q --bare . ~/../served/team/app.git
            git remote add origin https://api.test/team/app.git; git config --global credential.helper store
            echo https://me:$TOKEN@api.test >~/.git-credentials";
        self.world.outside(script).ok();
    }

    /// The refs of `team/app.git`, each with the subject of its commit.
    pub fn remote_refs(&self) -> String {
        let list = "git -C ~/../served/team/app.git for-each-ref --format '%(refname:short) %(subject)'";
        self.world.outside(list).ok().to_owned()
    }
}
