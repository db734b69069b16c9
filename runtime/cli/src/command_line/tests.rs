use std::ffi::OsString;

use super::definition::Command;
use super::overview::GROUPS;
use super::parse::{expand_alias, parse, root_command};

/// Splits a line as a shell would, and drops any comment and redirection.
fn split(line: &str) -> Vec<OsString> {
    let args = shlex::split(line).unwrap_or_else(|| panic!("cannot split `{line}`"));
    args.into_iter().take_while(|arg| arg != ">").map(OsString::from).collect()
}

fn assert_parses(line: &str) {
    if let Err(error) = parse(&split(line)) {
        panic!("`{line}` does not parse: {error}");
    }
}

/// Every visible command below `parent`, at any depth, with its full name such as `airlock session list`.
fn descendants(parent: &clap::Command, parent_name: &str) -> Vec<(String, clap::Command)> {
    let mut commands = Vec::new();
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = format!("{parent_name} {}", command.get_name());
        commands.push((name.clone(), command.clone()));
        commands.extend(descendants(command, &name));
    }
    commands
}

fn examples_in_help(command: &clap::Command) -> Vec<String> {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    text.lines().skip_while(|line| *line != "Examples:").skip(1).map(|line| line.trim().to_owned()).collect()
}

fn help(command: &str) -> String {
    match parse(&split(&format!("{command} --help"))) {
        Err(help) if help.kind() == clap::error::ErrorKind::DisplayHelp => help.render().to_string(),
        _ => panic!("`{command} --help` shows no help"),
    }
}

#[test]
fn the_definitions_pass_claps_own_checks() {
    root_command().debug_assert();
}

#[test]
fn every_visible_command_is_in_exactly_one_group() {
    let root = root_command();
    let mut visible: Vec<_> = root
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .map(clap::Command::get_name)
        .collect();
    let mut grouped: Vec<_> =
        GROUPS.iter().flat_map(|group| group.commands).map(|entry| entry.name).collect();
    visible.sort_unstable();
    grouped.sort_unstable();
    assert_eq!(grouped, visible);
}

#[test]
fn every_example_in_the_overview_parses_and_runs_its_command() {
    let overview = help("airlock");
    for entry in GROUPS.iter().flat_map(|group| group.commands) {
        assert!(overview.contains(entry.example));
        assert_eq!(split(entry.example)[..2], ["airlock", entry.name]);
        assert_parses(entry.example);
    }
}

#[test]
fn every_top_level_command_has_an_example_in_its_help() {
    for command in root_command().get_subcommands() {
        assert!(!examples_in_help(command).is_empty(), "`{}` has no example", command.get_name());
    }
}

#[test]
fn every_example_in_a_commands_help_parses() {
    for (name, command) in descendants(&root_command(), "airlock") {
        let examples = examples_in_help(&command);
        assert!(examples.first().is_none_or(|example| example.starts_with(&name)), "{name}: {examples:?}");
        examples.iter().for_each(|example| assert_parses(example));
    }
}

/// To read all the help, run this test with `--nocapture`.
#[test]
fn every_command_and_argument_is_described() {
    println!("{}", help("airlock"));
    for (name, command) in descendants(&root_command(), "airlock") {
        println!("==> {name}\n{}", help(&name));
        assert!(command.get_about().is_some(), "`{name}` has no summary");
        for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
            assert!(argument.get_help().is_some(), "`{name}` does not describe {}", argument.get_id());
        }
    }
}

#[test]
fn man_pages_and_completions_are_generated() -> Result<(), Box<dyn std::error::Error>> {
    let share = tempfile::tempdir()?;
    let Command::Assets(args) = parse(&["airlock".into(), "assets".into(), share.path().into()])? else {
        panic!("parsed as another command");
    };
    args.run(root_command())?;
    let read = |path| std::fs::read_to_string(share.path().join(path));
    assert!(read("man/man1/airlock.1")?.contains("airlock\\-session"));
    assert!(read("man/man1/airlock-session-revoke.1")?.contains("Examples:"));
    assert!(read("bash-completion/completions/airlock")?.contains("--allow-domain"));
    Ok(())
}

#[test]
fn the_longest_matching_alias_is_expanded() {
    for (line, expanded) in [
        ("airlock egg stop work", "airlock session kill work"),
        ("airlock egg claude", "airlock run --keep claude"),
        ("airlock run egg", "airlock run egg"),
    ] {
        let mut args = split(line);
        expand_alias(&mut args);
        assert_eq!(args, split(expanded));
    }
}
