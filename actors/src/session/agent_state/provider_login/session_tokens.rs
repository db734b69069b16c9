//! The real tokens that a session has caused to be issued, and that the host's files do not hold. They are only in
//! memory.

use std::collections::{BTreeSet, VecDeque};

use airlock_policy::spec::FieldRole;

use super::token::{Token, TokenId};

/// The most tokens in each list. The oldest are dropped.
const MAX_TOKENS: usize = 32;

/// The values that identify an account: the subject of its ID token, and then the profile's `account` fields.
pub type Account = Vec<String>;

/// Whose login a token belongs to.
#[derive(Clone, Default)]
pub struct Origin {
    /// As the provider has stated it.
    pub account: Option<Account>,
    /// The host's token in exchange for which the provider issued this one, or its predecessor.
    pub derived_from: Option<TokenId>,
}

#[derive(Default)]
pub struct SessionTokens {
    issued: VecDeque<(Token, Origin)>,
    /// The authorization code that the browser has delivered last.
    code: Option<Token>,
    /// The host's tokens that this session has put there while the host had no login.
    pub first_login: BTreeSet<TokenId>,
    /// The tokens that are redacted from responses.
    in_use: VecDeque<Token>,
}

impl SessionTokens {
    pub fn add(&mut self, token: Token, origin: Origin) {
        self.issued.retain(|(other, _)| other.id != token.id);
        if self.issued.len() == MAX_TOKENS {
            self.issued.pop_front();
        }
        self.issued.push_back((token, origin));
    }

    pub fn find(&self, role: FieldRole, id: &TokenId) -> Option<(Token, Origin)> {
        self.issued.iter().find(|(token, _)| token.role == role && token.id == *id).cloned()
    }

    pub fn add_code(&mut self, code: Token) {
        self.code = Some(code);
    }

    pub fn code(&self, id: &TokenId) -> Option<Token> {
        self.code.clone().filter(|code| code.id == *id)
    }

    pub fn forget_saved(&mut self, saved: &[Token]) {
        self.issued.retain(|(token, _)| saved.iter().all(|other| other.id != token.id));
    }

    /// Returns all tokens in use, if `token` is new among them.
    pub fn mark_in_use(&mut self, token: &Token) -> Option<&VecDeque<Token>> {
        let old = self.in_use.iter().position(|other| other.id == token.id);
        self.in_use.push_back(token.clone());
        if let Some(index) = old {
            self.in_use.remove(index);
            return None;
        }
        if self.in_use.len() > MAX_TOKENS {
            self.in_use.pop_front();
        }
        Some(&self.in_use)
    }
}
