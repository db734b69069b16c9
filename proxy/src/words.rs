//! Patterns over a list of words: a path's segments, or a command's arguments.

/// Within a word of `pattern`, `*` stands for any text; the word `**` stands for any number of words.
pub fn matches_words(pattern: &[String], words: &[impl AsRef<[u8]>]) -> bool {
    let fits = |part: &String, word: &_| {
        matches(part.as_bytes(), AsRef::<[u8]>::as_ref(word), |byte| *byte == b'*', u8::eq)
    };
    matches(pattern, words, |part| part == "**", fits)
}

/// Going back to the last star alone is enough, so the time is at most the product of the two lengths.
fn matches<P, T>(
    pattern: &[P],
    items: &[T],
    is_star: impl Fn(&P) -> bool,
    fits: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut at, mut item, mut last_star) = (0, 0, None);
    while item < items.len() {
        (at, item) = match (pattern.get(at), last_star) {
            (Some(part), _) if is_star(part) => *last_star.insert((at + 1, item)),
            (Some(part), _) if fits(part, &items[item]) => (at + 1, item + 1),
            (_, Some((after, taken))) => *last_star.insert((after, taken + 1)),
            (_, None) => return false,
        };
    }
    pattern[at..].iter().all(is_star)
}
