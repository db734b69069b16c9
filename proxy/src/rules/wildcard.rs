//! Wildcard matching over a list of words: the segments of a path, or the arguments of a command.

/// Whether `words` matches `pattern`. Within a word of the pattern, `*` matches any text. The word `**` matches any
/// number of words.
pub fn matches_words(pattern: &[String], words: &[impl AsRef<[u8]>]) -> bool {
    matches_sequence(pattern, words, |part| part == "**", |part, word| matches_word(part, word.as_ref()))
}

fn matches_word(pattern: &str, word: &[u8]) -> bool {
    matches_sequence(pattern.as_bytes(), word, |byte| *byte == b'*', u8::eq)
}

#[derive(Clone, Copy, Default)]
struct Position {
    pattern: usize,
    item: usize,
}

/// Matches `items` against `pattern`, in which a star matches any number of items.
///
/// Backtracking to the most recent star is enough, so the time is at most the product of the two lengths.
fn matches_sequence<P, T>(
    pattern: &[P],
    items: &[T],
    is_star: impl Fn(&P) -> bool,
    matches_item: impl Fn(&P, &T) -> bool,
) -> bool {
    let mut position = Position::default();
    // The position just after the most recent star and the items that it has matched so far.
    let mut after_star = None;
    while let Some(item) = items.get(position.item) {
        match pattern.get(position.pattern) {
            Some(part) if is_star(part) => {
                position.pattern += 1;
                after_star = Some(position);
            }
            Some(part) if matches_item(part, item) => {
                position.pattern += 1;
                position.item += 1;
            }
            _ => {
                // Let the star match one more item, and try again.
                let Some(retry) = &mut after_star else { return false };
                retry.item += 1;
                position = *retry;
            }
        }
    }
    pattern[position.pattern..].iter().all(is_star)
}
