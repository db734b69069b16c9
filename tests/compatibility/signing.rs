//! A session signs commits and tags with the user's key, which it cannot read.

use std::time::Instant;

use crate::harness::{NOT_FOUND, Outcome, RunExt, TIMEOUT, User, World, is_sleep_running, wait_until};

const SSH_KEY: &str = "ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key
    echo \"t@example.test $(cat ~/.ssh/key.pub)\" >~/.ssh/allowed_signers
    git config --global gpg.format ssh; git config --global gpg.ssh.allowedSignersFile '~/.ssh/allowed_signers'
    git config --global user.signingKey '~/.ssh/key.pub'; git init -q";
const SIGN_BY_DEFAULT: &str = "git config --global commit.gpgSign true";
const COMMIT: &str = "git commit -q --allow-empty -m Title";
const SIGN: &str = "git commit -qS --allow-empty -m Title";
const VERIFY: &str = "git log -1 --format=%G?";
const OTHER_KEY: &str = "git asked for a key that your git configuration on the host does not name";

fn with_ssh_key(user: User) -> World {
    let world = World::new(user);
    world.outside(&format!("{SSH_KEY}; {SIGN_BY_DEFAULT}")).ok();
    world
}

/// Stops the gpg-agent of a world when dropped.
struct GpgAgent<'a>(&'a World);

impl<'a> GpgAgent<'a> {
    fn with_key(world: &'a World, passphrase: &str) -> Self {
        let agent = Self(world);
        let generate = "--quick-generate-key 'T <t@example.test>' ed25519";
        let script = format!(
            "mkdir -m 700 ~/.gnupg; echo s2k-count 65536 >~/.gnupg/gpg-agent.conf
             gpg -q --batch --passphrase '{passphrase}' {generate}; git init -q; {SIGN_BY_DEFAULT}"
        );
        world.outside(&script).ok();
        agent
    }
}

impl Drop for GpgAgent<'_> {
    fn drop(&mut self) {
        self.0.outside("gpgconf --kill all");
    }
}

/// Runs `script` on the host, with an ssh-agent that has the only copy of the private key.
fn with_ssh_agent(world: &World, script: &str) -> Outcome {
    let script = format!(
        "ssh-add -q ~/.ssh/key; mv ~/.ssh/key ~/.ssh/away; trap 'mv ~/.ssh/away ~/.ssh/key' EXIT; {script}"
    );
    world.command("ssh-agent").args(["sh", "-ec", &script]).run()
}

/// Signs a commit and a tag on each backend, and verifies both in the session and on the host.
fn sign_and_verify_on_each_backend(world: &World) {
    for backend in ["namespaces", "bwrap", "landlock"] {
        let script = format!("{COMMIT}; git tag -sm Release {backend}; git verify-tag {backend}; {VERIFY}");
        let outcome = world.sandbox(&["--sandbox", backend, "--accept-gaps"], &script).run();
        assert!(outcome.ok() == "G" && !outcome.stderr.contains("airlock: "), "{outcome:#?}");
        world.outside(&format!("git verify-commit HEAD; git verify-tag {backend}")).ok();
    }
}

#[test]
fn an_ssh_key_file_signs_commits_and_tags_and_stays_hidden() {
    for world in User::BOTH.map(with_ssh_key) {
        sign_and_verify_on_each_backend(&world);
        world.inside("cat ~/.ssh/key").fails_with(NOT_FOUND);
        let signed = world.events("sign.");
        assert_eq!(signed.len(), 6);
        assert_eq!([&signed[0]["kind"], &signed[0]["title"], &signed[1]["kind"]], ["commit", "Title", "tag"]);
        assert_eq!(signed[0]["target"], world.outside("git rev-parse HEAD^{tree}").ok());
    }
}

#[test]
fn a_key_in_the_ssh_agent_signs_although_the_session_cannot_reach_the_agent() {
    let world = with_ssh_key(User::Unprivileged);
    let commit = |flags: &str| format!("airlock run {flags} {COMMIT}; {VERIFY}");
    assert_eq!(with_ssh_agent(&world, &commit("")).ok(), "G");
    assert_eq!(with_ssh_agent(&world, &commit("--ssh-agent")).ok(), "G");
    with_ssh_agent(&world, "airlock run --env '*' ssh-add -l").fails_with(NOT_FOUND);
    world.outside("git config --global user.signingKey \"key::$(cat ~/.ssh/key.pub)\"").ok();
    assert_eq!(with_ssh_agent(&world, &commit("")).ok(), "G");
    assert_eq!(world.events("sign.allow").len(), 3);
}

#[test]
fn a_session_that_has_the_ssh_agent_signs_with_a_public_key_file() {
    let world = World::new(User::Unprivileged);
    world.outside(SSH_KEY).ok();
    let commit = |flags: &str| with_ssh_agent(&world, &format!("airlock run {flags} {SIGN}; {VERIFY}"));
    commit("").fails_with("add `signing: true` to the policy");
    assert_eq!(commit("--ssh-agent").ok(), "G");
}

#[test]
fn naming_ssh_auth_sock_in_env_means_ssh_agent_with_the_same_approval() {
    let world = with_ssh_key(User::Unprivileged);
    let list = || with_ssh_agent(&world, "airlock run ssh-add -l");
    world.trusted_policy("env: ['SSH_*', '*']");
    list().fails_with(NOT_FOUND);
    world.write("airlock.yaml", "env: [SSH_AUTH_SOCK]");
    list().exits_with(125, "use your ssh-agent");
    world.outside("airlock trust --yes").ok();
    assert!(list().ok().contains("ED25519"));
    // Without an agent, the policy works as it always has.
    world.inside("true").ok();

    // This is what an earlier release has stored for the same file.
    let as_released = "import json, sys; approval = json.load(open(sys.argv[1])); del approval['grants']
json.dump(approval | {'reaches': []}, open(sys.argv[1], 'w'))";
    world.outside(&format!(r#"python3 -c "{as_released}" ~/.airlock/trust/*.json"#)).ok();
    list().exits_with(125, "use your ssh-agent");

    world.user_policy("env: [SSH_AUTH_SOCK]");
    world.write("airlock.yaml", "ssh_agent: false");
    list().fails_with(NOT_FOUND);
}

#[test]
fn a_gpg_key_signs_and_verifies_and_stays_hidden() {
    for world in World::each() {
        let _agent = GpgAgent::with_key(&world, "");
        sign_and_verify_on_each_backend(&world);
        assert_eq!(
            world.inside("git log -1 --show-signature").ok(),
            world.outside("git log -1 --show-signature 2>&1 | grep -v 'trustdb\\|marginals\\|depth:'").ok()
        );
        world.inside("ls ~/.gnupg/private-keys-v1.d").fails_with(NOT_FOUND);
        // Without `user.signingKey`, the address chooses the key.
        world.inside(&format!("git config user.email other@example.test; {COMMIT}")).fails_with(OTHER_KEY);
        world.inside(COMMIT).fails_with(OTHER_KEY);
    }
}

#[test]
fn a_locked_gpg_key_fails_at_once_and_leaves_the_terminal_alone() {
    let world = World::new(User::Unprivileged);
    let _agent = GpgAgent::with_key(&world, "secret");
    world.outside("gpgconf --kill gpg-agent").ok();
    let on_terminal = format!("GPG_TTY=$(tty) TERM=xterm airlock run {COMMIT}");
    let outcome = world.command("script").args(["-qec", &on_terminal, "/dev/null"]).run();
    assert!(
        outcome.status == 128 && outcome.stdout.contains("unlock it outside the session"),
        "{outcome:#?}"
    );
    assert!(!outcome.stdout.contains("Passphrase"), "{outcome:#?}");
    assert!(world.events("sign.deny")[0]["error"].as_str().unwrap().contains("signing failed"));
    world.outside("echo | gpg --batch --pinentry-mode loopback --passphrase secret -s >/dev/null").ok();
    assert_eq!(world.inside(&format!("{COMMIT}; {VERIFY}")).ok(), "G");
}

#[test]
fn the_passphrase_of_an_ssh_key_is_asked_for_only_by_the_users_askpass_program() {
    let world = with_ssh_key(User::Unprivileged);
    world.outside("ssh-keygen -qp -a 1 -N secret -f ~/.ssh/key").ok();
    world.write("../askpass", "#!/bin/sh\necho secret");
    world.outside("chmod +x ~/askpass").ok();
    let commit =
        |askpass: &str| world.outside(&format!("SSH_ASKPASS={askpass} airlock run {COMMIT}; {VERIFY}"));
    commit("/bin/false").fails_with("unlock it outside the session");
    assert_eq!(commit("~/askpass").ok(), "G");
}

#[test]
fn signing_follows_gits_configuration_unless_the_policy_decides() {
    let world = World::new(User::Unprivileged);
    world.outside(SSH_KEY).ok();
    let sign = || world.inside(&format!("{SIGN}; {VERIFY}"));
    sign().fails_with("add `signing: true` to the policy");
    // A session's change of the repository's configuration is held.
    world
        .inside(&format!("git config commit.gpgSign true; {COMMIT}"))
        .fails_with("add `signing: true` to the policy");
    world.outside("airlock review --reject-all").ok();
    world.write("airlock.yaml", "signing: true");
    sign().exits_with(125, "sign commits and tags with your key");
    world.outside("airlock trust --yes").ok();
    assert_eq!(sign().ok(), "G");
    world.trusted_policy("signing: true\nbase: strict");
    world.inside(SIGN).ok();
    assert_eq!(world.outside(VERIFY).ok(), "G");

    world.trusted_policy("");
    world.outside("git config commit.gpgSign true").ok();
    assert_eq!(sign().ok(), "G");
    world.write("airlock.yaml", "signing: false");
    sign().fails_with("the policy has `signing: false`");
    world.inside(&format!("{COMMIT} --no-gpg-sign")).ok();
}

#[test]
fn includes_and_the_repositorys_own_settings_choose_the_key() {
    let world = with_ssh_key(User::Unprivileged);
    let signer = || world.inside(COMMIT).ok().to_owned() + world.outside("git log -1 --format=%GS").ok();
    let add_key = |name: &str| {
        format!(
            "ssh-keygen -qt ed25519 -N '' -f ~/.ssh/{name}
            echo \"{name} $(cat ~/.ssh/{name}.pub)\" >>~/.ssh/allowed_signers
            git config -f ~/.git-{name} user.signingKey ~/.ssh/{name}"
        )
    };
    world
        .outside(&format!(
            "{}; git config --global 'includeIf.gitdir:~/project/.path' '~/.git-work'",
            add_key("work")
        ))
        .ok();
    assert_eq!(signer(), "work");

    let condition = "includeIf.hasconfig:remote.*.url:https://client.test/**.path";
    world.outside(&format!("{}; git config --global '{condition}' '~/.git-client'", add_key("client"))).ok();
    world
        .inside(&format!("git remote add client https://client.test/a; {COMMIT}"))
        .fails_with("have changed since the launch");
    assert_eq!(signer(), "client");

    world.outside("git config user.signingKey ~/.ssh/key; git config user.email here@example.test").ok();
    assert_eq!(signer(), "t@example.test");
}

#[test]
fn a_session_chooses_neither_the_key_nor_the_program_nor_the_identity() {
    let world = with_ssh_key(User::Unprivileged);
    world.outside("ssh-keygen -qt ed25519 -N '' -f ~/.ssh/other").ok();
    world.inside("git -c user.signingKey=~/.ssh/other commit --allow-empty -m Title").fails_with(OTHER_KEY);
    world
        .inside(&format!("git config user.email other@example.test; {COMMIT}"))
        .fails_with("\"other@example.test\" is not the email address");
    world.outside("git config --unset user.email").ok();
    world
        .inside("echo text >text; airlock-sign -Y sign -n git -f ~/.ssh/key.pub text")
        .fails_with("only commits and tags are signed");

    world.write("program", "#!/bin/sh\ntouch ~/ran; exec ssh-keygen \"$@\"");
    world.inside(&format!("chmod +x program; git config gpg.ssh.program $PWD/program; {COMMIT}")).ok();
    world.outside("airlock review --accept-all").ok();
    world.user_policy("base: none\nfs: [rw:~/project, deny:~/.ssh]");
    world.inside(COMMIT).fails_with(".git/config decides how you sign");
    world.user_policy("");
    world.outside("git config --unset gpg.ssh.program; git config include.path ../shared").ok();
    world.outside("git config -f shared gpg.ssh.program sh").ok();
    world.inside(COMMIT).fails_with("shared decides how you sign");
    world.outside("git config --unset include.path; git config --global gpg.ssh.program $PWD/program").ok();
    world.inside(COMMIT).fails_with("which the sandbox can change");
    assert!(!world.home.join("ran").exists());

    world.outside("mv program ~/program; git config --global gpg.ssh.program ~/program").ok();
    world.inside(COMMIT).ok();
    assert!(world.home.join("ran").exists());
}

#[test]
fn a_key_that_the_session_has_made_still_signs() {
    let world = with_ssh_key(User::Unprivileged);
    let script = format!(
        "cd /tmp; git init -q; ssh-keygen -qt ed25519 -N '' -f key; git config user.signingKey /tmp/key; {COMMIT}
         git cat-file commit HEAD | grep -c 'BEGIN SSH SIGNATURE'
         export GNUPGHOME=$(mktemp -d); gpg -q --batch --passphrase '' --quick-generate-key test ed25519
         git config gpg.format openpgp; git config user.signingKey test; {COMMIT}; {VERIFY}"
    );
    assert_eq!(world.inside(&script).ok(), "1\nG");
    assert!(world.events("sign.allow").is_empty());
}

#[test]
fn ending_git_or_revoking_the_session_ends_the_signing() {
    let world = with_ssh_key(User::Unprivileged);
    let mut shell = world.shell(&[]);
    assert_eq!(shell.eval(&format!("{COMMIT}; {VERIFY}")), "G");
    world.write("../slow", "#!/bin/sh\ncd; exec sleep 1000");
    world.outside("chmod +x ~/slow; git config --global gpg.ssh.program ~/slow").ok();
    shell.send(&format!("{COMMIT} 2>/dev/null &"));
    wait_until("the program runs", || is_sleep_running(&world.home));
    let ended = Instant::now();
    shell.eval("kill $(pgrep -P $!)");
    wait_until("the program has been killed", || !is_sleep_running(&world.home));
    assert!(ended.elapsed() < TIMEOUT / 2, "only the time limit has ended the program");

    shell.send(&format!("wait; {COMMIT} 2>/dev/null; echo $?"));
    wait_until("the program runs", || is_sleep_running(&world.home));
    world.outside("airlock session revoke --all --keep-running").ok();
    assert_eq!(shell.read_line(), "128");
    wait_until("the program has been killed", || !is_sleep_running(&world.home));
    assert!(shell.eval(COMMIT).contains("it was revoked"));
}
