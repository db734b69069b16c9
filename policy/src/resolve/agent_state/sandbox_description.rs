//! The lines that tell an agent about its sandbox. They depend only on the policy's tools and `containers`, so that a
//! provider's prompt cache stays valid from one launch to the next.

use airlock_base::escape_unprintable;

const DESCRIPTION: &str = "\
# Airlock sandbox

You run in an Airlock sandbox. You can write the workspace. Most other files are read-only or hidden, and the network \
is filtered.

- `airlock explain` shows this session's rules. Add `--path PATH` or `--host HOST` to ask about one.
- If you need something that is refused, run \
`airlock request (HOST | --read PATH | --write PATH | --local-port PORT) --reason TEXT`. It asks the user and waits. \
Exit status 0 means granted.
- Do not try to work around a refusal.
- Changes to git hooks and similar files take effect outside the sandbox only after the user has reviewed them.
";
const CONTAINERS: &str = "\
- `docker` works, through an engine of this session's own. Containers can mount only the workspace and `/tmp`. What \
a container writes to the workspace is discarded, and neither you nor other containers see it. Have it write results \
to `/tmp`, as its root user, and share data between containers in a named volume.
";
const TOOLS_HEADING: &str =
    "\nThese tools are on your PATH. Each runs outside your sandbox, with its own access:\n\n";

const MAX_TOOLS: usize = 40;
const MAX_DESCRIPTION_CHARACTERS: usize = 200;

/// The description in Markdown. `tools` has the name and the description of each tool.
pub fn describe_sandbox<'a>(
    mut tools: impl Iterator<Item = (&'a str, &'a str)>,
    has_containers: bool,
) -> String {
    let mut lines: Vec<String> = tools.by_ref().take(MAX_TOOLS).map(tool_line).collect();
    match tools.count() {
        0 => {}
        more => lines.push(format!("- and {more} more, which `airlock tools list` shows\n")),
    }
    let heading = if lines.is_empty() { "" } else { TOOLS_HEADING };
    [DESCRIPTION, if has_containers { CONTAINERS } else { "" }, heading, &lines.concat()].concat()
}

fn tool_line((name, description): (&str, &str)) -> String {
    let words = Vec::from_iter(description.split_whitespace()).join(" ");
    let mut characters = words.chars();
    let mut escaped = String::new();
    for character in characters.by_ref().take(MAX_DESCRIPTION_CHARACTERS) {
        // Agents replace `@PATH` with that file's content, and leave out HTML comments.
        if "\\@<`".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    let separator = if escaped.is_empty() { "" } else { ": " };
    let ellipsis = if characters.next().is_some() { "..." } else { "" };
    escape_unprintable(&format!("- `{name}`{separator}{escaped}{ellipsis}")) + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_gets_one_escaped_line_of_limited_length() {
        assert_eq!(tool_line(("gh", "")), "- `gh`\n");
        assert_eq!(tool_line(("gh", "a\n# b \\@c <!--\x1b")), "- `gh`: a # b \\\\\\@c \\<!--\\u001b\n");
        assert_eq!(tool_line(("gh", &"é".repeat(201))), format!("- `gh`: {}...\n", "é".repeat(200)));
    }

    #[test]
    fn an_agent_with_containers_is_told_that_their_writes_are_discarded() {
        let mentions_it =
            |has_containers| describe_sandbox(std::iter::empty(), has_containers).contains("discarded");
        assert_eq!([true, false].map(mentions_it), [true, false]);
    }

    #[test]
    fn the_list_of_tools_is_limited() {
        assert_eq!(describe_sandbox(std::iter::empty(), false), DESCRIPTION);
        let text = describe_sandbox(std::iter::repeat_n(("gh", ""), MAX_TOOLS + 2), false);
        assert_eq!(text.matches("`gh`").count(), MAX_TOOLS);
        assert!(text.contains("and 2 more"));
    }
}
