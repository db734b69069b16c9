//! Reads values together with their source, and makes paths absolute.

use std::fmt::Display;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_sandbox::{Access, Layer, Origin, PathRule, Source};

use crate::context::{LaunchContext, PathError};
use crate::language::model::sourced::Sourced;
use crate::language::syntax::error::PolicyError;
use crate::language::syntax::yaml::Node;

/// What the readers of keys need to know about the file that they are reading.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// The layer that the file belongs to.
    pub layer: Layer,
    /// How many `base` steps lead to the file.
    pub depth: u8,
    pub context: &'a LaunchContext,
}

#[derive(Debug, thiserror::Error)]
pub enum PolicyPathError {
    #[error(
        "{0}: a path cannot contain variables or inner quotes; name the file or folder itself, with ~ for your home"
    )]
    ShellSyntax(String),
    #[error("{0}: only the rules in `fs` can have wildcards; name the file itself")]
    Wildcard(String),
    #[error(transparent)]
    Invalid(#[from] PathError),
}

impl Reader<'_> {
    pub fn source(&self, node: &Node) -> Source {
        Source { layer: self.layer, depth: self.depth, origin: Origin::Declared(node.location()) }
    }

    /// Parses a single value, and records its source.
    pub fn value<T, E: Display>(
        &self,
        node: &Node,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Sourced<T>, PolicyError> {
        Ok(Sourced { value: node.parse(parse)?, source: self.source(node) })
    }

    /// Parses each item of a list, and records its source.
    pub fn values<T, E: Display>(
        &self,
        list: &Node,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<Sourced<T>>, PolicyError> {
        list.list().iter().map(|item| self.value(item, &parse)).collect()
    }

    /// Parses a single value into `field`.
    pub fn set<T, E: Display>(
        &self,
        field: &mut Option<Sourced<T>>,
        node: &Node,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<(), PolicyError> {
        *field = Some(self.value(node, parse)?);
        Ok(())
    }

    /// Parses each item of a list into `field`.
    pub fn set_list<T, E: Display>(
        &self,
        field: &mut Vec<Sourced<T>>,
        list: &Node,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<(), PolicyError> {
        *field = self.values(list, parse)?;
        Ok(())
    }

    /// Parses a path. A relative path starts at the workspace.
    pub fn parse_path(&self, text: &str) -> Result<AbsPath, PolicyPathError> {
        check_no_shell_syntax(text)?;
        if text.contains('*') {
            return Err(PolicyPathError::Wildcard(text.to_owned()));
        }
        Ok(self.context.expand_path(Path::new(text), &self.context.workspace)?)
    }

    /// Parses the path of a rule, which can have wildcards.
    pub fn parse_rule(&self, access: Access, text: &str, node: &Node) -> Result<PathRule, PolicyPathError> {
        check_no_shell_syntax(text)?;
        Ok(self.context.path_rule(access, text, &self.context.workspace, self.source(node))?)
    }
}

/// Taken literally, such a path would match no file, so a rule that denies it would protect nothing.
fn check_no_shell_syntax(text: &str) -> Result<(), PolicyPathError> {
    if text.starts_with(['$', '"', '\'', '{']) {
        Err(PolicyPathError::ShellSyntax(text.to_owned()))
    } else {
        Ok(())
    }
}
