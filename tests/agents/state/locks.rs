//! An agent's lock folders are exclusive across sessions and the host.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::{CLAUDE, LOGIN, as_claude, json_at, save};
use crate::harness::{
    Api, Authority, Background, DENIED, HttpResponse, HttpServer, NOT_FOUND, RunExt, ScriptedModel,
    TlsServer, User, World, isolated, wait_until,
};

const LOCK: &str = "~/.claude/.oauth_refresh.lock";

#[test]
fn a_lock_has_one_holder_among_sessions_and_the_host() {
    for world in World::each() {
        for backend in ["namespaces", "bwrap", "landlock"] {
            let flags = [&CLAUDE[..], &["--sandbox", backend, "--accept-gaps"]].concat();
            let mut one = world.shell(&flags);
            let mut two = world.shell(&flags);
            let take = format!("mkdir {LOCK} && cat ~/.claude/.credentials.json");
            let renew =
                |token: &str| format!(r#"echo '"{token}"' >~/.claude/.credentials.json; rmdir {LOCK}"#);
            world.outside(&format!("mkdir {LOCK}")).ok();
            assert!(one.eval(&take).contains("File exists"), "{backend}");
            world.outside(&renew("host")).ok();
            assert_eq!(one.eval(&take), "\"host\"");
            assert!(two.eval("cd ~/.claude; mkdir .oauth_refresh.lock").contains("File exists"));
            world.outside(&take).exits_with(1, "File exists");
            assert_eq!(one.eval(&renew("one")), "");
            assert_eq!(two.eval(&take), "\"one\"");
            // Outside the agent's lock locations, a folder whose name ends in `.lock` is an ordinary folder.
            assert_eq!(
                one.eval("mkdir a.lock ~/.claude/projects/a.lock && rmdir a.lock ~/.claude/projects/a.lock"),
                ""
            );
            let cause = if backend == "landlock" { DENIED } else { NOT_FOUND };
            let error = one.eval("mkdir ~/.ssh/a.lock");
            assert!(error.contains(cause), "{backend}: {error}");
            for shell in &mut [one, two] {
                assert_eq!(shell.finish().status, 0);
            }
            world.outside(&format!("mkdir {LOCK}; rmdir {LOCK}")).ok();
        }
    }
}

#[test]
fn a_locks_modification_time_is_visible_inside_and_on_the_host() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&CLAUDE);
    world.outside(&format!("mkdir {LOCK}; touch -d @1000 {LOCK}")).ok();
    assert_eq!(shell.eval(&format!("mkdir {LOCK} 2>/dev/null || stat -c %Y {LOCK}")), "1000");
    assert_eq!(shell.eval(&format!("rmdir {LOCK}; mkdir {LOCK}; touch -d @2000 {LOCK}")), "");
    wait_until("the host sees the lock's time", || {
        world.outside(&format!("stat -c %Y {LOCK}")).ok() == "2000"
    });
    world.outside(&format!("rmdir {LOCK}; mkdir {LOCK}")).ok();
    assert_eq!(shell.finish().stderr, "");
    world.outside(&format!("rmdir {LOCK}")).ok();
}

#[test]
fn locks_create_only_a_few_empty_folders_on_the_host() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&CLAUDE);
    shell.eval("cd ~/.claude; for n in $(seq 40); do mkdir $n.lock; echo evil >$n.lock/file; done");
    assert_eq!(world.outside("cd ~/.claude; find *.lock | wc -l").ok(), "16");
    shell.finish();
    assert_eq!(world.outside("find ~/.claude -name '*.lock'").ok(), "");
    assert_eq!(
        as_claude(&world, &format!("mkdir {LOCK}; {}; rmdir {LOCK}", save(LOGIN, &json!("t")))).stderr,
        ""
    );
}

#[test]
fn claude_code_in_two_sessions_and_on_the_host_uses_a_refresh_token_once() {
    isolated("127.0.0.1 platform.claude.com api.anthropic.com", || {
        for world in World::each() {
            let authority = Authority::new(&world);
            let model = ScriptedModel::new(Api::Anthropic, &[]);
            let refreshes = Arc::new(AtomicUsize::new(0));
            let trace = world.root.join("trace");
            let counted = refreshes.clone();
            let traced = trace.clone();
            let stand_ins = world.state.join("stand-ins");
            let provider = HttpServer::new(move |head, body| {
                if !head.starts_with("POST /v1/oauth/token") {
                    return HttpResponse::json(&json!({}));
                }
                let request: Value = serde_json::from_slice(body).unwrap();
                if counted.fetch_add(1, SeqCst) > 0 || request["refresh_token"] != "refresh-1" {
                    return HttpResponse::json(&json!({"error": "invalid_grant"}))
                        .with_status("400 Bad Request");
                }
                // Delay the response until both sessions and the host have tried to take the lock.
                wait_until("all three have tried to take the lock", || {
                    let sessions = std::fs::read_dir(&stand_ins).into_iter().flatten().flatten();
                    let locks =
                        sessions.filter(|session| session.path().join("files/.oauth_refresh.lock").exists());
                    let host_calls = std::fs::read_to_string(&traced).unwrap_or_default();
                    locks.count() == 2 && host_calls.contains(".oauth_refresh.lock")
                });
                let tokens = json!({
                    "access_token": "access-2",
                    "refresh_token": "refresh-2",
                    "expires_in": 28800,
                    "scope": "user:inference user:profile",
                });
                HttpResponse::json(&tokens)
            });
            let _front = TlsServer::forwarding_at(443, &authority, &provider.port);
            let expired = json!({"claudeAiOauth": {
                "accessToken": "access-1", "refreshToken": "refresh-1", "expiresAt": 1000,
                "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
            }});
            world.write(LOGIN, &expired.to_string());
            world.user_policy(&format!("network: {{{}}}", authority.network_keys()));
            let on_host = format!("strace -f --seccomp-bpf -e trace=mkdir,mkdirat -o {}", trace.display());
            let mut runs = ["airlock run", "airlock run", &on_host].map(|launcher| {
                let mut command = world.command("sh");
                let script =
                    format!("{launcher} {}/.bin/claude -p hello </dev/null", world.node_modules().display());
                command.args(["-c", &script]).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
                command.env("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{}", model.server.port));
                command.env("NODE_EXTRA_CA_CERTS", authority.folder.join("ca.pem")).background()
            });
            for outcome in runs.iter_mut().map(Background::finish) {
                assert_eq!(outcome.ok(), ScriptedModel::FINAL_MESSAGE);
                assert!(!outcome.stderr.contains("airlock: "), "{outcome:#?}");
            }
            assert_eq!(refreshes.load(SeqCst), 1);
            assert_eq!(json_at(&world, LOGIN)["claudeAiOauth"]["refreshToken"], "refresh-2");
            assert!(
                model.server.request_heads().contains("Bearer access-2")
                    && !model.server.request_heads().contains("access-1")
            );
        }
    });
}
