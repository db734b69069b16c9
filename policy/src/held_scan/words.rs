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

/// The words of the commands in the file called `name`.
pub fn command_words(name: &Path, text: &str) -> Vec<String> {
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
    commands.iter().flat_map(|command| split_words(command)).map(str::to_owned).collect()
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
        command_words(name.as_ref(), text).into_iter().filter(|word| has_script_extension(word)).collect()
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
