//! `airlock-sign`, which a session's git runs in place of `gpg` and `ssh-keygen`.
//!
//! It asks the daemon for each signature. Everything else is done by the real program inside the sandbox: verifying,
//! and signing with a key that the session has itself, such as that of a project's tests.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use airlock_actors::tool_protocol::{MAX_REQUEST, SigningCall, SigningKey, SigningReply};
use airlock_base::Context;
use airlock_base::output::print_notice_line;
use airlock_policy::spec::SIGNING_PROGRAM;

use crate::error::Error;
use crate::exit_status::{FAILURE, SUCCESS};
use crate::tool_client::call_signer;

/// The start of the name of the temporary file in which git passes a key that its configuration spells out.
const LITERAL_KEY_FILE: &str = ".git_signing_key_tmp";
/// A GnuPG folder that is in use has one of these entries.
const KEYRING_NAMES: [&str; 3] = ["pubring.kbx", "pubring.gpg", "public-keys.d"];

#[derive(Clone, Copy)]
enum Format {
    OpenPgp,
    Ssh,
}

/// Runs with the arguments that git has given, and returns the exit status.
pub fn run(args: &[OsString]) -> Result<u8, Error> {
    let words: Vec<&[u8]> = args.iter().map(|argument| argument.as_bytes()).collect();
    let path = |bytes| Path::new(OsStr::from_bytes(bytes));
    match words[..] {
        [b"-Y", b"sign", b"-n", b"git", b"-f", key, .., object] => {
            sign_with_ssh(path(key), path(object), args)
        }
        [b"-Y", ..] => wait_for(real_program(Format::Ssh)?.args(args)),
        [b"--status-fd=2", b"-bsau", key] => sign_with_openpgp(&String::from_utf8_lossy(key), args),
        _ if words.contains(&&b"--verify"[..]) && !has_own_keyring() => verify_with_users_key(args),
        _ => wait_for(real_program(Format::OpenPgp)?.args(args)),
    }
}

fn sign_with_ssh(key_file: &Path, object_file: &Path, args: &[OsString]) -> Result<u8, Error> {
    let is_literal =
        key_file.file_name().is_some_and(|name| name.as_bytes().starts_with(LITERAL_KEY_FILE.as_bytes()));
    let key = match std::env::home_dir().and_then(|home| key_file.strip_prefix(home).ok()) {
        _ if is_literal => SigningKey::SshLiteral(fs::read_to_string(key_file).context("read git's key")?),
        Some(in_home) => SigningKey::SshFile(format!("~/{}", in_home.display())),
        None => SigningKey::SshFile(key_file.display().to_string()),
    };
    let object = read_object(File::open(object_file).context("open the object to sign")?)?;
    match call_signer(SigningCall::Sign { key, object })? {
        SigningReply::Signature { signature, .. } => {
            fs::write(object_file.with_added_extension("sig"), signature).context("write the signature")?;
            Ok(SUCCESS)
        }
        SigningReply::Refused(reason) => sign_inside(real_program(Format::Ssh)?.args(args), reason),
        reply => Err(unsigned(reply)),
    }
}

fn sign_with_openpgp(key: &str, args: &[OsString]) -> Result<u8, Error> {
    let object = read_object(io::stdin())?;
    match call_signer(SigningCall::Sign { key: SigningKey::OpenPgp(key.to_owned()), object: object.clone() })?
    {
        SigningReply::Signature { signature, status } => {
            io::stdout()
                .write_all(&signature)
                .and_then(|()| io::stdout().flush())
                .context("write the signature")?;
            // Git looks for the status after a line end.
            print_notice_line("");
            status.iter().for_each(print_notice_line);
            Ok(SUCCESS)
        }
        SigningReply::Refused(reason) => {
            let mut program = real_program(Format::OpenPgp)?;
            if program.get_program() == "gpg" && !has_own_keyring() {
                return Err(Error::NotSigned(reason));
            }
            let mut input = tempfile::tempfile().context("make a temporary file")?;
            input.write_all(&object).and_then(|()| input.rewind()).context("write a temporary file")?;
            sign_inside(program.args(args).stdin(input), reason)
        }
        reply => Err(unsigned(reply)),
    }
}

fn read_object(source: impl Read) -> Result<Vec<u8>, Error> {
    let mut object = Vec::new();
    source.take(MAX_REQUEST as u64).read_to_end(&mut object).context("read the object to sign")?;
    if object.len() == MAX_REQUEST {
        return Err(Error::NotSigned("the object has 1 MiB or more; shorten its message".to_owned()));
    }
    Ok(object)
}

fn unsigned(reply: SigningReply) -> Error {
    match reply {
        SigningReply::Failed(reason) => Error::NotSigned(reason),
        _ => Error::UnexpectedToolReply,
    }
}

/// Succeeds if the session itself has the key that git has asked for. `refusal` is why the daemon did not sign.
fn sign_inside(program: &mut Command, refusal: String) -> Result<u8, Error> {
    match program.status() {
        Ok(status) if status.success() => Ok(SUCCESS),
        _ => Err(Error::NotSigned(refusal)),
    }
}

/// The user's keyring is hidden, so `gpg` gets a temporary one with only the user's public key.
fn verify_with_users_key(args: &[OsString]) -> Result<u8, Error> {
    let keyring = match call_signer(SigningCall::PublicKey)? {
        SigningReply::PublicKey(keyring) => keyring,
        SigningReply::Failed(reason) => return Err(Error::NoPublicKey(reason)),
        _ => return Err(Error::UnexpectedToolReply),
    };
    let mut verify = real_program(Format::OpenPgp)?;
    if keyring.is_empty() && verify.get_program() != "gpg" {
        return wait_for(verify.args(args));
    }
    let folder = tempfile::tempdir().context("make a temporary keyring")?;
    fs::write(folder.path().join("pubring.gpg"), keyring).context("make a temporary keyring")?;
    let options = ["--no-permission-warning", "--no-autostart"];
    let prepare = |arguments: &[String]| {
        let mut gpg = Command::new(verify.get_program());
        gpg.env("GNUPGHOME", folder.path()).args(options).args(arguments).stdin(Stdio::null());
        gpg.output().context(format_args!("run {}", verify.get_program().display()))
    };
    let listing = prepare(&["--with-colons".to_owned(), "--list-keys".to_owned()])?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let ids = listing.lines().filter_map(|line| line.strip_prefix("pub:")?.split(':').nth(3));
    let trusted: Vec<String> = ids.map(|id| format!("--trusted-key={id}")).collect();
    // The trust is computed in advance, because `gpg` would announce that in the middle of git's output.
    prepare(&[&trusted[..], &["--check-trustdb".to_owned()]].concat())?;
    wait_for(verify.env("GNUPGHOME", folder.path()).args(options).args(trusted).args(args))
}

fn has_own_keyring() -> bool {
    let folder = std::env::var_os("GNUPGHOME").map(PathBuf::from);
    let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".gnupg")));
    folder.is_some_and(|folder| KEYRING_NAMES.iter().any(|name| File::open(folder.join(name)).is_ok()))
}

/// The program that git would run if Airlock had not taken its place.
fn real_program(format: Format) -> Result<Command, Error> {
    let (keys, default) = match format {
        Format::OpenPgp => (r"^gpg\.(openpgp\.)?program$", "gpg"),
        Format::Ssh => (r"^gpg\.ssh\.program$", "ssh-keygen"),
    };
    let mut git = Command::new("git");
    git.args(["config", "-z", "--type=path", "--get-regexp", keys]).stdin(Stdio::null());
    let listing = git.output().context("read git's configuration")?.stdout;
    let entries = listing.split(|byte| *byte == 0);
    let mut programs =
        entries.filter_map(|entry| entry.splitn(2, |byte| *byte == b'\n').nth(1)).map(OsStr::from_bytes);
    let program = programs.rfind(|program| !Path::new(program).ends_with(SIGNING_PROGRAM));
    Ok(Command::new(program.unwrap_or(default.as_ref())))
}

fn wait_for(program: &mut Command) -> Result<u8, Error> {
    let status = program.status().context(format_args!("run {}", program.get_program().display()))?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(FAILURE))
}
