//! An agent reads the user's own instructions with a description of the sandbox added, and the host's files never get
//! that description.

use super::state::{CLAUDE, as_claude};
use super::{KEY, QUIET_CLAUDE, QUIET_CODEX, QUIET_GEMINI, SANDBOX_LINE};
use crate::harness::{Api, DENIED, READ_ONLY, RunExt, ScriptedModel, User, World, isolated};

const BACKENDS: [&str; 3] = ["namespaces", "bwrap", "landlock"];
const OWN_LINE: &str = "Prefer tabs.";

/// Reads `file` in a session, and returns what precedes Airlock's lines. The session must end without a note.
#[track_caller]
fn own_part(world: &World, flags: &[&str], file: &str) -> String {
    let outcome = world.sandbox(flags, &format!("printf '>'; cat {file}")).run();
    assert!(outcome.ok().contains(SANDBOX_LINE) && outcome.stderr.is_empty(), "{flags:?}: {outcome:#?}");
    outcome.stdout[1..].split_once("# Airlock sandbox").unwrap().0.to_owned()
}

#[track_caller]
fn assert_host_lacks_description(world: &World) {
    let files = "find ~ -name '*.md' -type f ! -path '*/.gemini/tmp/*' -exec cat {} +";
    assert!(!world.outside(files).ok().contains(SANDBOX_LINE));
}

#[test]
fn the_description_follows_the_users_file_whether_that_is_absent_a_symlink_or_hidden() {
    User::both_in_parallel(|user| {
        for backend in BACKENDS {
            let world = World::new(user);
            let file = "~/.gemini/GEMINI.md";
            let read = |rules: &[&str]| {
                let flags = ["--profile", "gemini", "--sandbox", backend, "--accept-gaps"];
                own_part(&world, &[&flags, rules].concat(), file)
            };
            assert_eq!(read(&[]), "");
            assert!(world.home.join(".gemini/GEMINI.md").symlink_metadata().is_err());

            let own = "\u{feff}one\r\ntwo\r\n";
            world.write("../.gemini/GEMINI.md", own);
            assert_eq!(read(&[]), format!("{own}\n"));
            assert_eq!(read(&["--allow-read", file]), format!("{own}\n"));
            for rule in [file, "~/.gemini/*.md"] {
                assert_eq!(read(&["--deny", rule]), "", "{rule}");
            }

            world
                .outside(&format!("mkdir ~/notes; mv {file} ~/notes/mine.md; ln -s ../notes/mine.md {file}"))
                .ok();
            assert_eq!(read(&[]), format!("{own}\n"));
            for rule in [file, "~/notes", "~/notes/mine.md"] {
                assert_eq!(read(&["--deny", rule]), "", "{rule}");
            }
            assert_eq!(world.read("../.gemini/GEMINI.md"), own);
            assert_host_lacks_description(&world);

            for target in ["absent", "/dev/null"] {
                world.outside(&format!("ln -sf {target} {file}")).ok();
                assert_eq!(read(&[]), "", "{target}");
            }
        }
    });
}

#[test]
fn a_session_changes_its_instructions_only_if_a_rule_makes_the_hosts_file_writable() {
    for world in World::each() {
        let append = "echo planted >>~/.claude/CLAUDE.md";
        world.write("../.claude/CLAUDE.md", "mine\n");
        as_claude(&world, append).fails_with(READ_ONLY);
        let landlock = ["--profile", "claude", "--sandbox", "landlock", "--accept-gaps"];
        world.sandbox(&landlock, append).run().fails_with(DENIED);
        world.sandbox(&landlock, &format!("rm -f ~/.claude/CLAUDE.md; {append}")).run().ok();
        assert_eq!(own_part(&world, &CLAUDE, "~/.claude/CLAUDE.md"), "mine\n\n");

        world.sandbox(&["--profile", "claude", "--allow-write", "~/.claude/CLAUDE.md"], append).run().ok();
        assert_eq!(world.read("../.claude/CLAUDE.md"), "mine\nplanted\n");

        // A symlink's target stays read-only in the workspace too.
        world.outside("mv ~/.claude/CLAUDE.md mine.md; ln -s $PWD/mine.md ~/.claude/CLAUDE.md").ok();
        as_claude(&world, "touch other.md; echo planted >>mine.md").fails_with(READ_ONLY);
    }
}

#[test]
fn the_description_is_the_same_at_each_launch_and_absent_without_a_sandbox() {
    let world = World::new(User::Unprivileged);
    world.write("../.claude/CLAUDE.md", OWN_LINE);
    let read = |flags: &[&str]| world.sandbox(&[&CLAUDE, flags].concat(), "cat ~/.claude/CLAUDE.md").run();
    world.outside("mkdir ~/other").ok();
    assert!(read(&[]).ok().contains(SANDBOX_LINE));
    assert_eq!(read(&[]).ok(), read(&["-C", "../other", "--allow-read", "/usr"]).ok());
    assert_eq!(read(&["--no-sandbox"]).ok(), OWN_LINE);

    world.outside("truncate -s 2M ~/.claude/CLAUDE.md").ok();
    read(&[]).exits_with(125, "cannot read the agent's instructions: it is over 1 MiB");
    assert!(read(&["--deny", "~/.claude/CLAUDE.md"]).ok().contains(SANDBOX_LINE));
}

#[test]
fn the_description_goes_into_the_first_file_that_is_not_blank() {
    let world = World::new(User::Unprivileged);
    let codex = ["--profile", "codex"];
    world.write("../.codex/AGENTS.md", "usual\n");
    world.write("../.codex/AGENTS.override.md", " \n");
    assert_eq!(own_part(&world, &codex, "~/.codex/AGENTS.md"), "usual\n\n");
    world.write("../.codex/AGENTS.override.md", "override\n");
    assert_eq!(own_part(&world, &codex, "~/.codex/AGENTS.override.md"), "override\n\n");
    assert_eq!(world.sandbox(&codex, "cat ~/.codex/AGENTS.md").run().ok(), "usual");
}

#[test]
fn a_mistake_in_a_profiles_instructions_or_answers_is_an_error() {
    let world = World::new(User::Unprivileged);
    let run = |state: &str| {
        world.write("../.airlock/profiles/mine.yaml", &format!("state: {{folder: ~/.mine, {state}}}"));
        world.sandbox(&["--profile", "mine"], "cat ~/.mine/RULES").run()
    };
    assert!(run("instructions: RULES").ok().contains(SANDBOX_LINE));
    for (state, cause) in [
        ("instructions: ../RULES", "is not the name of a file"),
        ("instructions: {include: '@{path}'}", "the instructions need a file"),
        ("instructions: {files: RULES, include: '@'}", "must contain {path}"),
        ("instructions: RULES, login: RULES", "is a login or settings file"),
        ("settings: {a.json: {trust: {at: trusted, trusted: true}}}", "with one * for the folder"),
        ("settings: {a.json: {key_answers: {variable: KEY}}}", "`key_answers` needs"),
    ] {
        run(state).exits_with(125, cause);
    }
}

/// Runs a real agent without a terminal after `setup`, and returns what its model received.
fn transcript(world: &World, api: Api, setup: &str, arguments: &str) -> String {
    let model = ScriptedModel::new(api, &[]);
    world.write("../mentioned.md", "Text that only a tool's description mentions.");
    world.user_policy(
        "network: {agent_domains: none}\n\
         tools: {probe: {command: [echo], description: 'See @../mentioned.md <!-- and more -->'}}",
    );
    let script = format!(
        "{setup}\nexport PATH={}/.bin:$PATH WT_PROVIDER_BASE_URL=http://127.0.0.1:{}
         airlock run --timeout 120 {arguments} hello",
        world.node_modules().display(),
        model.server.port
    );
    assert!(world.outside(&script).ok().contains(ScriptedModel::FINAL_MESSAGE));
    assert_host_lacks_description(world);
    let transcript = model.transcript();
    assert!(transcript.contains(SANDBOX_LINE) && transcript.contains("and more"), "{transcript}");
    assert!(!transcript.contains("Text that only"), "{transcript}");
    transcript
}

#[test]
fn claude_code_reads_the_files_that_symlinked_instructions_include() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        world.write("../dotfiles/claude.md", "Also read @style.md");
        world.write("../dotfiles/style.md", OWN_LINE);
        let setup = format!(
            "{QUIET_CLAUDE}; export ANTHROPIC_API_KEY={KEY}
             mkdir -p ~/.claude; ln -sf ~/dotfiles/claude.md ~/.claude/CLAUDE.md"
        );
        for backend in ["namespaces", "landlock"] {
            let arguments = format!("--sandbox {backend} --accept-gaps claude -p");
            assert!(transcript(&world, Api::Anthropic, &setup, &arguments).contains(OWN_LINE), "{backend}");
        }
    });
}

#[test]
fn codex_reads_the_description_with_an_override_file_and_with_a_hidden_one() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        world.write("../.codex/AGENTS.override.md", OWN_LINE);
        let setup = format!("{QUIET_CODEX}; export OPENAI_API_KEY={KEY}");
        for (rule, is_shown) in [("", true), ("--deny ~/.codex/AGENTS.override.md", false)] {
            let arguments = format!("{rule} codex exec --skip-git-repo-check");
            assert_eq!(transcript(&world, Api::OpenAi, &setup, &arguments).contains(OWN_LINE), is_shown);
        }
    });
}

#[test]
fn gemini_reads_the_description_when_the_user_has_no_instructions() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let setup = format!("{QUIET_GEMINI}; export GEMINI_API_KEY={KEY} GEMINI_CLI_TRUST_WORKSPACE=true");
        transcript(&world, Api::Gemini, &setup, "--sandbox landlock --accept-gaps gemini -p");
        assert!(!world.home.join(".gemini/GEMINI.md").exists());
    });
}

#[test]
fn opencode_reads_the_users_instructions_and_the_description() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        world.write("../.config/opencode/AGENTS.md", OWN_LINE);
        let setup = format!("export ANTHROPIC_API_KEY={KEY} OPENCODE_DISABLE_MODELS_FETCH=1");
        let arguments = "opencode run --model anthropic/claude-sonnet-4-5";
        assert!(transcript(&world, Api::Anthropic, &setup, arguments).contains(OWN_LINE));
        assert_eq!(world.read("../.config/opencode/AGENTS.md"), OWN_LINE);
    });
}
