//! Picks the words that may name a script out of a settings file or a shell script.

use std::path::Path;

use serde_json::Value;

/// The file name endings of scripts that an interpreter runs, whether or not they are executable.
const SCRIPT_EXTENSIONS: [&str; 16] = [
    "sh", "bash", "zsh", "fish", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "lua", "nu", "ps1",
];
/// In JSON, only the values of keys that contain one of these are commands. Other values name source files, for
/// example in a list of permissions.
const COMMAND_KEYS: [&str; 7] = ["command", "args", "helper", "refresh", "export", "plugin", "bash"];
/// Lines that start like this are comments, or list files that are not run.
const IGNORED_LINE_STARTS: [&str; 6] = ["#", "files:", "exclude:", "glob:", "watch_file", "sources"];
/// The commands of shells and of direnv that run the file in their first argument.
const SOURCE_COMMANDS: [&str; 4] = [".", "source", "source_env", "source_env_if_exists"];

/// One word of a command.
pub struct Word {
    pub text: String,
    /// Whether a shell runs the file of this name, whatever its ending and its mode are.
    pub is_sourced: bool,
}

/// The words of the commands in the file called `name`.
pub fn command_words(name: &Path, text: &str) -> Vec<Word> {
    let mut commands = Vec::new();
    if name.extension().is_some_and(|extension| extension == "json" || extension == "jsonc") {
        // A program cannot run anything from a file that it cannot parse.
        if let Ok(value) = jsonc_parser::parse_to_serde_value::<Value>(text, &Default::default()) {
            collect_commands(&value, false, &mut commands);
        }
    } else {
        let lines = text.lines().map(str::trim_start);
        commands.extend(
            lines
                .filter(|line| !IGNORED_LINE_STARTS.iter().any(|start| line.starts_with(start)))
                .map(str::to_owned),
        );
    }
    let mut words = Vec::new();
    for command in commands.iter().flat_map(|line| line.split([';', '&', '|', '\n'])) {
        let mut start =
            command.split_whitespace().skip_while(|word| matches!(*word, "then" | "else" | "do" | "{"));
        let sourced = start.next().filter(|word| SOURCE_COMMANDS.contains(word)).and_then(|_| {
            // In `$(dirname $0)/file`, the name follows the substitution.
            let argument = command.rsplit_once(")/").map_or(start.next(), |(_, name)| Some(name))?;
            split_words(argument).next()
        });
        words.extend(split_words(command).map(|word| Word {
            text: word.to_owned(),
            is_sourced:
                sourced.is_some_and(|sourced| word == sourced || word.strip_prefix('/') == Some(sourced)),
        }));
    }
    words
}

fn collect_commands(value: &Value, is_command: bool, commands: &mut Vec<String>) {
    match value {
        Value::String(text) if is_command => commands.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_commands(item, is_command, commands)),
        // An editor runs a task unasked only if the task says so.
        Value::Object(task) if task.contains_key("label") && !value.to_string().contains("folderOpen") => {}
        Value::Object(fields) => {
            for (key, field) in fields {
                let key = key.to_lowercase();
                collect_commands(field, COMMAND_KEYS.iter().any(|part| key.contains(part)), commands);
            }
        }
        _ => {}
    }
}

/// Splits a command at spaces, quotes and a shell's punctuation. Of `$FOLDER/script`, only `/script` is left.
pub fn split_words(command: &str) -> impl Iterator<Item = &str> {
    let words =
        command.split(|letter: char| letter.is_whitespace() || "\"'`,;:()[]{}=|&<>!".contains(letter));
    let without_variable = words.filter_map(|word| {
        if word.contains('$') { word.find('/').map(|slash| &word[slash..]) } else { Some(word) }
    });
    without_variable.filter(|word| !word.is_empty() && !word.contains(['*', '$', '\\']))
}

pub fn has_script_extension(word: &str) -> bool {
    word.rsplit_once('.').is_some_and(|(_, extension)| SCRIPT_EXTENSIONS.contains(&extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scripts(name: &str, text: &str) -> Vec<String> {
        command_words(name.as_ref(), text)
            .into_iter()
            .filter(|word| word.is_sourced || has_script_extension(&word.text))
            .map(|word| word.text)
            .collect()
    }

    #[test]
    fn a_sourced_file_is_a_script_whatever_its_name_is() {
        let text =
            "source_env local; [ -f a ] && . \"$PWD/env/b\"\nif true; then source c; fi; ruff check . src";
        assert_eq!(scripts(".envrc", text), ["local", "/env/b", "c"]);
    }

    #[test]
    fn only_commands_name_scripts() {
        let settings = r#"{"permissions": {"allow": ["Bash(python src/main.py)"]}, // comment
            "hooks": {"Stop": [{"command": "\"$CLAUDE_PROJECT_DIR\"/a.sh && ${X}/b.py"}]},
            "mcpServers": {"s": {"command": "node", "args": ["tools/c.js"]}}}"#;
        assert_eq!(scripts("settings.json", settings), ["/a.sh", "/b.py", "tools/c.js"]);
        let tasks = r#"{"tasks": [{"label": "a", "command": "a.sh"},
            {"label": "b", "command": "b.sh", "runOptions": {"runOn": "folderOpen"}}]}"#;
        assert_eq!(scripts("tasks.json", tasks), ["b.sh"]);
        assert_eq!(
            scripts("hook", "# see a.sh\n. \"$(dirname $0)/b.sh\"\n  exclude: c.py\nentry: $TOP/d.py"),
            ["/b.sh", "/d.py"]
        );
    }
}
