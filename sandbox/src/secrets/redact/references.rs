//! Recognises values that only say where a secret comes from.

/// The operators that give an expansion a default, as in `${NAME:-default}`.
pub const DEFAULT_OPERATORS: [&[u8]; 4] = [b":-", b":=", b"-", b"="];

/// Whether `value` takes the secret from a variable, a command, a file or an argument of `printf`.
pub fn is_reference(value: &[u8]) -> bool {
    let schemes = [&b"Bearer "[..], b"bearer ", b"Basic ", b"token "];
    let value = schemes.iter().find_map(|scheme| value.strip_prefix(*scheme)).unwrap_or(value);
    // That is the end of a format string, as in `printf 'password=%s\n'`.
    let value = value.strip_suffix(b"\\n").unwrap_or(value);
    if value == b"%s" {
        return true;
    }
    if let Some(expansion) = value.strip_prefix(b"${") {
        // A default can be a secret.
        let name_length = expansion.iter().take_while(|byte| is_identifier_byte(**byte)).count();
        let default =
            DEFAULT_OPERATORS.iter().find_map(|operator| expansion[name_length..].strip_prefix(*operator));
        let default = default.or_else(|| Some(&expansion[memchr::memmem::find(expansion, b":-")? + 2..]));
        return default.is_none_or(|default| matches!(default, [b'}' | b'$' | b'`' | b'/' | b'~', ..]));
    }
    let is_variable = value.strip_prefix(b"$").is_some_and(|rest| {
        let name = rest.split(|byte| *byte == b'/').next().unwrap_or_default();
        name.iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || b"_@*".contains(byte))
            || name.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_')
    });
    is_variable || [&b"$("[..], b"`", b"{env:", b"{file:"].iter().any(|start| value.starts_with(start))
}

/// Whether `value` is a variable with a name in mixed case. Outside a script, that may be a password.
pub fn is_shell_variable(value: &[u8]) -> bool {
    value
        .strip_prefix(b"$")
        .is_some_and(|name| name.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'_'))
}

/// Whether `byte` can be part of a variable's name.
pub fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
