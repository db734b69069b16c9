//! The command line. Each submodule turns one command into calls on the rest of the program.

mod amend;
mod assets;
mod audit;
mod daemon;
mod doctor;
mod explain;
mod learn;
mod log_line;
mod logs;
mod passkeys;
pub mod portal;
mod remote;
pub mod roost;
mod run;
mod session;
mod terminal;
mod tools;
mod trust;
pub mod wing;
mod wing_status;

use std::ffi::OsString;
use std::io::ErrorKind;

use airlock_actors::status;
use airlock_base::output::{print, print_notice};
use airlock_policy::language as policy;
use airlock_policy::setting::Setting;
use airlock_policy::spec::Tie;
use clap::{Args, Parser, Subcommand};

use self::roost::{Handler, RoostCommand};
use crate::{Error, tool_client};

const WRONG_USAGE: u8 = 2;

/// Wingthing's words for a command, and ours. The first that fits counts.
#[rustfmt::skip]
const SPELLINGS: [(&[&str], &[&str]); 5] = [
    (&["egg", "explain"], &["explain"]), (&["egg", "list"], &["session", "list"]), (&["egg", "stop"], &["session", "kill"]),
    (&["egg"], &["run", "--keep"]), (&["terminal"], &["run", "--keep"]),
];
const OTHER_SPELLINGS: &str =
    "Also: `egg AGENT` and `terminal` for `run --keep`; `egg explain`, `egg list` and `egg stop`.";

/// Runs coding agents in a kernel-enforced sandbox, with filtered egress and brokered secrets
#[derive(Parser)]
#[command(name = "airlock", version, after_help = OTHER_SPELLINGS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command in a sandbox
    Run(run::Run),
    /// Return to a session's terminal, or watch it
    Attach(terminal::Attach),
    /// Inside a session: run a declared tool, with its secrets
    Exec(Exec),
    /// The tools that a session can call
    #[command(subcommand)]
    Tools(tools::Tools),
    /// Show what a session would be allowed, and where each rule comes from
    Explain(explain::Explain),
    /// Write a policy that suits the project in the current directory
    Init,
    /// Show what the project's policy grants, and approve it
    Trust(trust::Trust),
    /// Turn what a session was refused into lines for a policy
    Learn(learn::Learn),
    /// Try each backend on this machine, and say how to fix what fails
    Doctor(doctor::Doctor),
    /// Print the policy's JSON Schema, for editors
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write man pages and completions, for a package
    Assets(assets::Assets),
    /// List, read, change and end sessions
    Session {
        #[command(subcommand)]
        command: session::Session,
        #[command(flatten)]
        remote: remote::Remote,
    },
    /// Start, stop and watch the daemon
    #[command(subcommand)]
    Daemon(daemon::Daemon),
    /// Check the audit log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Let an agent run sessions, over the Model Context Protocol
    #[command(subcommand)]
    Mcp(Mcp),
    /// Keep a daemon up for MCP clients and browsers, and set what they may do
    #[command(subcommand)]
    Wing(Wing),
    /// Watch and steer sessions in a browser
    Serve(portal::Serve),
    /// Check or withdraw your browsers' trust in the portal's certificate
    #[command(subcommand)]
    LocalCert(portal::LocalCert),
    /// Show this machine's fingerprint, to compare with the portal's
    Pair(portal::Pair),
    /// Run the server through which people reach many machines
    #[command(subcommand)]
    Roost(roost::Roost),
    /// Sign this device in to a roost
    Login(roost::Login),
    /// Revoke this device's token, and forget it
    Logout,
    /// List and revoke your tokens at the roost
    #[command(subcommand)]
    Token(roost::Token),
    /// Manage the roost's organisations
    #[command(subcommand)]
    Org(roost::Org),
}

#[derive(Args)]
struct Exec {
    /// The tool and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "TOOL")]
    call: Vec<OsString>,
}

/// One command, parsed without building the others, which takes a twentieth of a launch.
#[derive(Parser)]
struct Alone<T: Args> {
    #[command(flatten)]
    arguments: T,
}

/// `None` leaves it to [`Cli`], which also has the words for what is wrong.
fn parse_frequent(args: &[OsString]) -> Option<Command> {
    match args.get(1)?.to_str()? {
        "run" => Some(Command::Run(Alone::try_parse_from(&args[1..]).ok()?.arguments)),
        "exec" => Some(Command::Exec(Alone::try_parse_from(&args[1..]).ok()?.arguments)),
        _ => None,
    }
}

#[derive(Subcommand)]
enum Wing {
    #[command(flatten)]
    Local(wing::Wing),
    #[command(flatten)]
    Directory(roost::Directory),
}

#[derive(Subcommand)]
enum Mcp {
    /// Serve on standard input and output, through the running daemon
    Stdio {
        /// Act as this client of clients.yaml, rather than as the owner
        #[arg(long, value_name = "NAME", value_parser = airlock_daemon::access::parse_client)]
        client: Option<String>,
        /// Start sessions without a sandbox; wing.yaml must allow that
        #[arg(long)]
        unsandboxed: bool,
    },
    /// Serve the tools of your wings on standard input and output, over direct connections
    Connect,
}

/// Runs the command that `args` names, and returns the exit status.
pub fn run(mut args: Vec<OsString>, handler: Option<Handler>) -> u8 {
    let fits = |words: &[&str]| args.get(1..=words.len()).is_some_and(|given| given == words);
    if let Some((theirs, ours)) = SPELLINGS.iter().find(|(theirs, _)| fits(theirs)) {
        args.splice(1..=theirs.len(), ours.iter().map(OsString::from));
    }
    let runs_a_command = args.get(1).is_some_and(|word| word == "run" || word == "exec");
    match parse_frequent(&args).map_or_else(|| Cli::try_parse_from(&args).map(|cli| cli.command), Ok) {
        Ok(command) => finish(dispatch(command, &args, handler), runs_a_command),
        Err(help) if !help.use_stderr() => {
            u8::from(help.print().is_err_and(|error| error.kind() != ErrorKind::BrokenPipe))
        }
        Err(error) => {
            let text = error.render().to_string();
            let text = text
                .strip_prefix("error: ")
                .map_or_else(|| format!("a command is needed\n\n{text}"), str::to_owned);
            let mut lines = text.lines();
            print_notice(lines.next().unwrap_or_default());
            lines.for_each(airlock_base::output::print_notice_line);
            if runs_a_command { status::REFUSED } else { WRONG_USAGE }
        }
    }
}

impl Command {
    /// The machine that it is for, if not this one, and whether it needs the terminal there.
    fn remote(&self) -> Option<(&str, bool)> {
        let (remote, takes_terminal) = match self {
            Self::Run(run) => (&run.remote, run.tie() != Tie::Detached),
            Self::Attach(attach) => (&attach.remote, true),
            Self::Session { remote, .. } => (remote, false),
            _ => return None,
        };
        Some((remote.host.as_deref()?, takes_terminal))
    }
}

fn dispatch(command: Command, args: &[OsString], handler: Option<Handler>) -> Result<u8, Error> {
    if let Some((host, takes_terminal)) = command.remote().filter(|_| !tool_client::is_inside_session()) {
        return remote::run(host, args[1..].to_vec(), takes_terminal);
    }
    let pass_on = |command| {
        handler
            .map_or_else(|| roost::hand_over(args), |handle| handle(command).map_err(Error::Roost))
            .map(|()| 0)
    };
    match command {
        Command::Exec(Exec { call }) => {
            call.split_first().map_or(Ok(status::REFUSED), |(tool, args)| tool_client::exec(tool, args))
        }
        Command::Tools(tools) => tools.run().map(|()| 0),
        Command::Schema => Ok(policy::SCHEMA.lines().try_for_each(print).map(|()| 0)?),
        Command::Completions { shell } => assets::print_completions(shell).map(|()| 0),
        Command::Assets(assets) => assets.run().map(|()| 0),
        _ if tool_client::is_inside_session() => Err(Error::InsideSession),
        Command::Run(run) => run.run(),
        Command::Explain(explain) => explain.run().map(|()| 0),
        Command::Doctor(doctor) => doctor.run(),
        Command::Init => init().map(|()| 0),
        Command::Learn(learn) => learn.run().map(|()| 0),
        Command::Trust(trust) => trust.run().map(|()| 0),
        Command::Attach(attach) => attach.run(),
        Command::Session { command, .. } => command.run().map(|()| 0),
        Command::Mcp(Mcp::Stdio { client, unsandboxed }) => {
            airlock_daemon::mcp::serve(client, unsandboxed)?;
            Ok(0)
        }
        Command::Mcp(Mcp::Connect) => pass_on(RoostCommand::Connect),
        Command::Roost(roost) => pass_on(RoostCommand::Roost(roost)),
        Command::Login(login) => pass_on(RoostCommand::Login(login)),
        Command::Logout => pass_on(RoostCommand::Logout),
        Command::Token(token) => pass_on(RoostCommand::Token(token)),
        Command::Org(org) => pass_on(RoostCommand::Org(org)),
        Command::Wing(Wing::Directory(directory)) => pass_on(RoostCommand::Wing(directory)),
        Command::Wing(Wing::Local(wing)) => wing.run().map(|()| 0),
        Command::Serve(serve) => serve.run().map(|()| 0),
        Command::LocalCert(local_cert) => local_cert.run().map(|()| 0),
        Command::Pair(pair) => pair.run().map(|()| 0),
        Command::Audit(audit) => audit.run().map(|()| 0),
        Command::Daemon(daemon) => daemon.run().map(|()| 0),
    }
}

/// The hosts come from files that a session may have written, so the new policy is not approved unread.
fn init() -> Result<(), Error> {
    let setting = Setting::of_this_process()?;
    print(format_args!("wrote {}", setting.name_of(&crate::init::write(&setting)?)))?;
    print_notice("read it, then approve it with `airlock trust`");
    Ok(())
}

/// Reports an error. `run` and `exec` keep the low statuses for the command that they run.
pub fn finish(result: Result<u8, Error>, runs_a_command: bool) -> u8 {
    match result {
        Ok(status) => status,
        // Whoever reads the output has seen enough, as `head` does.
        Err(error)
            if error.as_io().is_some_and(|error| error.cause.kind() == ErrorKind::BrokenPipe)
                && !runs_a_command =>
        {
            0
        }
        Err(error) => {
            print_notice(error);
            if runs_a_command { status::REFUSED } else { 1 }
        }
    }
}
