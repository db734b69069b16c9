//! Reading the manual.

use std::fs;
use std::path::Path;

pub fn read_repository_file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Each YAML block of a page, with the line that opens it.
pub fn yaml_examples(page: &str) -> Vec<(String, String)> {
    let text = read_repository_file(page);
    let blocks = text.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap());
    blocks.map(|block| (block.lines().next().unwrap().to_owned(), block.to_owned())).collect()
}
