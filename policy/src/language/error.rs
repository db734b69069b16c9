//! A fault in a policy: where it is, what it is, and what was probably meant.

use std::fmt::Display;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct PolicyError {
    place: String,
    problem: String,
}

impl PolicyError {
    /// `place` is a file and line, a flag or a variable.
    pub fn at(place: impl Display, problem: impl Display) -> Self {
        Self { place: place.to_string(), problem: problem.to_string() }
    }
}

/// Says that `word` is no known `kind`, and offers the likeliest of `known`, or else all of them.
pub fn unknown<'a>(kind: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word: String = word.chars().take(80).collect();
    let known: Vec<&str> = known.into_iter().collect();
    let distance = |other: &str| strsim::damerau_levenshtein(&word.to_lowercase(), &other.to_lowercase());
    let nearest = known
        .iter()
        .min_by_key(|other| distance(other))
        .filter(|other| distance(other) <= 1 + other.len() / 4);
    match nearest {
        Some(nearest) => format!("unknown {kind} {word:?}; did you mean {nearest:?}?"),
        None if known.is_empty() => format!("unknown {kind} {word:?}; none is declared"),
        None => format!("unknown {kind} {word:?}; use one of {}", known.join(", ")),
    }
}
