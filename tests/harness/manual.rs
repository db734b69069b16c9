//! Reading the manual, whose examples the tests run.

use std::path::Path;

/// `path` is relative to the root of the repository.
pub fn read_repository_file(path: &str) -> String {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// The YAML code blocks of a Markdown page.
pub fn yaml_examples(page: &str) -> Vec<String> {
    let text = read_repository_file(page);
    text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}
