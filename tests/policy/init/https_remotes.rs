//! Real git, against an HTTPS server that needs a credential.

use super::server::Server;
use crate::harness::User;

const COMMIT: &str = "git commit -q --allow-empty -m";
const FORCE_REFUSED: &str = "(airlock: forcing is not allowed";

#[test]
fn git_pulls_and_pushes_but_forces_or_deletes_only_if_the_policy_says_so() {
    Server::run_as_both(|server| {
        server.add_remote();
        let policy = server.init("");
        assert!(
            policy.contains(r#""https://api.test/team/app.git": {git: push, credential: stored}"#),
            "{policy}"
        );
        // Git sends a pack of over 1 MiB in chunks, after a request with no commands.
        let work = format!(
            "git pull -q origin main; head -c 1500000 /dev/urandom >big; git add big; {COMMIT} second; git tag v1
             git switch -qc topic; {COMMIT} topic; git switch -q main; git merge -q --no-ff -m merged topic
             git push -q origin main topic v1; git clone -q https://api.test/team/app.git /tmp/clone"
        );
        server.inside("", &work).ok();
        let pushed = "main merged\ntopic topic\nv1 second";
        assert_eq!(server.remote_refs(), pushed);

        let rewrite =
            "git reset -q --hard HEAD~; head -c 1500000 /dev/urandom >big; git commit -qam rewritten";
        server.inside("", &format!("{rewrite}; git push -f origin main main:new")).fails_with(FORCE_REFUSED);
        server.inside("", "git push -f origin topic:refs/tags/v1").fails_with(FORCE_REFUSED);
        server.inside("", "git push origin :topic").fails_with("(airlock: deleting is not allowed");
        server.world.outside("git -C ~/../served/team/app.git config receive.advertisePushOptions true").ok();
        server
            .inside("", "git push -o merge origin main:new")
            .fails_with("(airlock: push options are not allowed");
        let elsewhere =
            format!("git clone -q https://api.test/team/app.git /tmp/c; cd /tmp/c; {COMMIT} x; git push");
        server.inside("", &elsewhere).fails_with("the workspace's repository lacks the commit");
        server
            .inside("", "git push https://api.test/team/other.git main")
            .fails_with("pushing to this repository is not");
        assert_eq!(server.remote_refs(), pushed);

        server.world.trusted_policy(&policy.replace("{git: push,", "{git: [push, force],"));
        server
            .inside("", "git push -qf origin main; git push origin :topic")
            .fails_with("deleting is not allowed");
        server.world.trusted_policy(&policy.replace("{git: push,", "{git: [push, delete, options],"));
        server.inside("", "git push -q -o merge origin :topic").ok();
        assert_eq!(server.remote_refs(), "main rewritten\nv1 second");
    });
}

#[test]
fn a_repository_with_a_false_history_cannot_disguise_a_forced_push() {
    Server::run_as(User::Unprivileged, |server| {
        server.add_remote();
        server.init("");
        // The push is sent with curl, because git would pack the false history.
        let setup = r#"old=$(git rev-parse main); new=$(git commit-tree -m unrelated main^{tree})
            child=$(git commit-tree -m child -p main main^{tree})
            object() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
            for id in $new $child; do
                { printf '0074%s %s refs/heads/main\0 report-status0000' $old $id
                  echo $id | git pack-objects -q --stdout; } >/tmp/$id
            done
            push() {
                curl -sS --data-binary @- -H 'Content-Type: application/x-git-receive-pack-request' "$@" \
                    https://api.test/team/app.git/git-receive-pack
            }"#;
        for disguise in [
            "git replace $new $child",
            "git replace -d $new; echo $new $old >.git/info/grafts",
            "rm .git/info/grafts; cp -f $(object $child) $(object $new)",
        ] {
            let dates = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'";
            let script = format!("{dates}; {setup}\n{disguise} >&2; push </tmp/$new");
            let outcome = server.inside("", &script);
            assert!(outcome.ok().contains("ng refs/heads/main airlock:"), "{disguise}: {outcome:#?}");
        }
        let send = |script: &str| server.inside("", &format!("{setup}\n{script}")).ok().to_owned();
        assert!(
            send("gzip </tmp/$new | push -H 'Content-Encoding: gzip'").contains("forcing is not allowed")
        );
        assert!(
            send("push -H 'Content-Encoding: deflate' </tmp/$child").contains("not a push in git's format")
        );
        assert!(send("head -c 50 /tmp/$child | push").contains("cannot read the push"));
        assert_eq!(server.take_requests(), "");
        assert!(send("gzip </tmp/$child | push -H 'Content-Encoding: gzip'").contains("ok refs/heads/main"));
        assert_eq!(server.remote_refs(), "main child");
    });
}

#[test]
fn no_credential_helper_that_a_session_can_write_runs() {
    Server::run_as_both(|server| {
        let world = &server.world;
        server.add_remote();
        world.write("helper", "#!/bin/sh\ntouch ~/ran; echo username=me; echo password=$TOKEN\n");
        world
            .outside(
                "chmod +x helper; cp helper git-credential-mine; git config credential.helper $PWD/helper",
            )
            .ok();
        server.init("");
        let fetch = "git -c credential.helper= fetch -q";
        server.inside("", fetch).ok();
        world.outside("git config --global credential.helper $PWD/helper").ok();
        server.inside("", fetch).fails_with("a session can write");
        world.outside("git config --global credential.helper mine").ok();
        server.inside("PATH=$PWD:$PATH", fetch).fails_with("you have stored none");
        world.write("included", "[credential]\nhelper = !touch ~/ran\n");
        world.outside("git config --global include.path $PWD/included").ok();
        server.inside("", fetch).fails_with("a session can write");
        assert!(!world.home.join("ran").exists());

        world
            .outside("git config --global --unset include.path; mkdir ~/bin; cp git-credential-mine ~/bin")
            .ok();
        server.inside("PATH=~/bin:$PATH", fetch).ok();
        assert!(world.home.join("ran").exists());
    });
}

#[test]
fn a_route_to_the_whole_host_keeps_its_rules_beside_a_repositorys_route() {
    Server::run_as(User::Unprivileged, |server| {
        server.add_remote();
        server.world.trusted_policy(
            "secrets: {TOKEN: {env: TOKEN}}
network:
  hosts: {api.test: 127.0.0.1}
  routes:
    api.test: {secret: TOKEN, allow: [POST /issues, '* /team/**'], deny: ['* /admin/**']}
    https://api.test/team/app.git: {git: push}",
        );
        let requests = "for request in 'POST issues' 'POST other' 'GET other' 'GET admin'; do
                            curl -sS -o /dev/null -X ${request% *} https://api.test/${request#* }
                        done";
        server.inside("", requests).ok();
        assert_eq!(server.take_requests(), "POST /issues token\nGET /other anonymous");
        let push = format!("{COMMIT} second; git push -q origin main; git push -f origin HEAD~:main");
        server.inside("", &push).fails_with(FORCE_REFUSED);
        assert_eq!(server.remote_refs(), "main second");
    });
}
