//! Real tools start from the host's caches, keep their own state in the private layer, and leave the host's tools
//! working.

use super::package_managers::write_wheel;
use crate::harness::{User, World};

/// Runs `script` on the host, twice in a session, and on the host again. Each run must print `expected`, and the
/// sessions must leave every file outside the workspace as it was.
fn works_everywhere(world: &World, environment: &str, script: &str, expected: &str) {
    world.write("../run", &format!("set -e; {environment}\n{script}"));
    let list = "cd; find . -path ./.airlock -prune -o -path ./project -prune -o -type f -printf '%p %s %T@\\n' | sort";
    assert_eq!(world.outside("sh ~/run").ok(), expected);
    let before = world.outside(list);
    for _ in 0..2 {
        assert_eq!(world.outside(&format!("{environment}\nairlock run sh ~/run")).ok(), expected);
    }
    assert_eq!(world.outside(list).ok(), before.ok());
    assert_eq!(world.outside("sh ~/run").ok(), expected);
}

#[test]
fn pnpm_keeps_the_hosts_store() {
    for program in ["pnpm/bin/pnpm.cjs", "pnpm-12/pnpm"] {
        let world = World::new(User::Unprivileged);
        world.write("../lib/package/package.json", r#"{"name": "lib", "version": "1.0.0"}"#);
        world.write("../lib/package/index.js", "console.log('installed')");
        world.write("package.json", r#"{"dependencies": {"lib": "file:lib.tgz"}}"#);
        let pnpm = world.node_modules().join(program);
        world
            .outside(&format!(
                "tar czf lib.tgz -C ~/lib package; mkdir ~/bin; ln -s {} ~/bin/pnpm",
                pnpm.display()
            ))
            .ok();
        // The first install fails if the other side has left a `node_modules` from another store.
        let script = "install='pnpm install --silent --offline --config.update-notifier=false'
                      $install; rm -r node_modules; $install; test ! -e .pnpm-store
                      grep -q \"$HOME/.local/share/pnpm/store\" node_modules/.modules.yaml; node node_modules/lib";
        works_everywhere(&world, "PATH=~/bin:$PATH", script, "installed");
    }
}

#[test]
fn uv_installs_from_the_hosts_cache() {
    let world = World::new(User::Unprivileged);
    write_wheel(&world);
    let path = format!("PATH={}:$PATH", world.node_modules().with_file_name("python/bin").display());
    let script = "export UV_OFFLINE=1; uv -q venv --clear -p /usr/bin/python3
                  uv -q pip install ~/registry/lib/*.whl; .venv/bin/python -B -m lib";
    works_everywhere(&world, &path, script, "installed");
}

#[test]
fn gradle_starts_and_keeps_its_state() {
    let world = World::new(User::Unprivileged);
    world.write("build.gradle", "task hello { doLast { println greeting } }");
    world.write("../.gradle/gradle.properties", "greeting=built\nrepoPassword=hidden");
    let environment = "export GRADLE_USER_HOME=~/.gradle";
    let script = "GRADLE_OPTS=-XX:TieredStopAtLevel=1 gradle --offline --no-daemon -q hello";
    // Gradle is slow to start, so it runs once on each side.
    assert_eq!(world.outside(&format!("{environment}; airlock run sh -c '{script}'")).ok(), "built");
    assert_eq!(world.outside("ls ~/.gradle").ok(), "gradle.properties");
    world.inside("test -d ~/.gradle/native").ok();
    assert_eq!(world.outside(&format!("{environment}; {script}")).ok(), "built");
}

#[test]
fn pre_commit_runs_beside_an_unstaged_change() {
    let world = World::new(User::Unprivileged);
    let hook = "[{id: a, name: checked, entry: 'true', language: system, always_run: true}]";
    world.write("../hooks/.pre-commit-hooks.yaml", hook);
    let setup = r#"cd ~/hooks; git init -q; git add .; git commit -qm m; revision=$(git rev-parse HEAD); cd ~/project
        echo "repos: [{repo: $HOME/hooks, rev: '$revision', hooks: [{id: a}]}]" >.pre-commit-config.yaml
        git init -q; touch file; git add .; git commit -qm m; pre-commit install --install-hooks; rm -rf ~/hooks"#;
    world.outside(setup).ok();
    let script =
        "echo more >>file; git commit --allow-empty -qm m 2>&1 | grep -c 'checked.*Passed'; git status -s";
    works_everywhere(&world, "", script, "1\n M file");
}

#[test]
fn go_builds_offline_from_the_hosts_module_cache() {
    let world = World::new(User::Unprivileged);
    world.write("../lib/dep.test/a@v1.0.0/go.mod", "module dep.test/a\n");
    world.write("../lib/dep.test/a@v1.0.0/a.go", "package a\n\nconst Word = \"built\"\n");
    world.write("go.mod", "module app\n\nrequire dep.test/a v1.0.0\n");
    world.write("main.go", "package main\n\nimport \"dep.test/a\"\n\nfunc main() { println(a.Word) }\n");
    let download = r#"v=~/proxy/dep.test/a/@v; mkdir -p $v; cd ~/lib; cp dep.test/*/go.mod $v/v1.0.0.mod
        echo '{"Version": "v1.0.0"}' >$v/v1.0.0.info
        python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [z.write(f) for f in sys.argv[2:]]; z.close()' \
            $v/v1.0.0.zip dep.test/*/*
        cd ~/project; GOSUMDB=off GOPROXY=file://$HOME/proxy go mod tidy; rm -r ~/proxy"#;
    world.outside(download).ok();
    works_everywhere(&world, "", "GOPROXY=off go build; ./app 2>&1", "built");
    world.inside("go clean -modcache; test ! -e ~/go/pkg/mod").ok();
    assert_eq!(world.outside("touch main.go; GOPROXY=off go run . 2>&1").ok(), "built");
}

#[test]
fn playwright_starts_the_browser_that_the_host_has_installed() {
    let world = World::new(User::Unprivileged);
    let library = world.node_modules().join("playwright-core");
    world.write(
        "browse.js",
        &format!(
            "const {{chromium}} = require({library:?});
             if (process.argv[2]) console.log(chromium.executablePath());
             else chromium.launch({{channel: 'chromium', args: ['--disable-background-networking']}}).then(async (browser) => {{
               console.log(await (await browser.newPage()).evaluate('6 * 7'));
               await browser.close();
             }});"
        ),
    );
    // Playwright's own browser cannot be downloaded here, so its place in the cache leads to the system's.
    let install = r#"path=$(node browse.js path); mkdir -p "$(dirname "$path")"; ln -s "$(command -v chromium)" "$path""#;
    world.outside(install).ok();
    assert_eq!(world.inside("node browse.js; mkdir ~/.cache/ms-playwright/.links").ok(), "42");
    assert!(!world.home.join(".cache/ms-playwright/.links").exists());
}
