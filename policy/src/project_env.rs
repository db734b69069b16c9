//! The settings of local databases in a project's `.env` files, which sessions cannot read.

use std::collections::{BTreeMap, BTreeSet};

use airlock_base::{AbsPath, Context, IoError};
use airlock_proxy::Host;
use airlock_sandbox::{open_regular_no_symlinks, read_at_most};
use url::Url;

use crate::context::LaunchContext;

/// The files that programs read during development, the weakest first.
const FILES: [&str; 4] = [".env", ".env.development", ".env.local", ".env.development.local"];
const TEST_FILES: [&str; 3] = [".env.test", ".env.test.local", ".env.testing"];
const MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_LINES: usize = 5000;
const MAX_VALUE_LENGTH: usize = 4096;

/// The start of the name of a URL scheme, a container image or a driver, and the usual port of that server.
#[rustfmt::skip]
const SERVERS: [(&str, u16); 16] = [
    ("postgres", 5432), ("postgis", 5432), ("pgsql", 5432), ("pgvector", 5432), ("timescaledb", 5432), ("mysql", 3306),
    ("mariadb", 3306), ("redis", 6379), ("valkey", 6379), ("mongo", 27017), ("amqp", 5672), ("rabbitmq", 5672),
    ("memcached", 11211), ("mssql", 1433), ("cockroach", 26257), ("elasticsearch", 9200),
];
/// The name of a database's variable is one of these prefixes, followed by one of the fields.
#[rustfmt::skip]
const PREFIXES: [&str; 10] = [
    "DATABASE_", "DB_", "PG", "POSTGRES_", "POSTGRESQL_", "MYSQL_", "MARIADB_", "REDIS_", "MONGO_", "MONGODB_",
];
#[rustfmt::skip]
const FIELDS: [&str; 13] = [
    "URL", "URI", "HOST", "PORT", "USER", "USERNAME", "PASSWORD", "PASS", "NAME", "DB", "DATABASE", "CONNECTION",
    "ENGINE",
];

/// The usual port of the kind of server that a URL scheme, a container image or a driver is named after.
pub fn usual_port(name: &str) -> Option<u16> {
    let name = name.to_ascii_lowercase();
    SERVERS.iter().find(|(start, _)| name.starts_with(start)).map(|(_, port)| *port)
}

/// Where the URL of a database leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// A port of this machine.
    Port(u16),
    /// A Unix socket. The server usually has this port too.
    Socket(u16),
    /// A file, as with SQLite.
    File,
    /// Another machine, or a place that cannot be determined.
    Remote,
}

impl Location {
    /// Returns `None` if `value` is not the URL of a database.
    pub fn of_url(value: &str) -> Option<Self> {
        let value = value.strip_prefix("jdbc:").unwrap_or(value);
        if value.starts_with("sqlite") && value.contains(":/") {
            return Some(Self::File);
        }
        let (scheme, rest) = value.split_once("://")?;
        let port = usual_port(scheme)?;
        // A driver's name after the scheme, as in `postgresql+psycopg_async`, is not always valid in a URL.
        let Ok(url) = Url::parse(&format!("db://{rest}")) else { return Some(Self::Remote) };
        let mut other_hosts = url.query_pairs().filter(|(name, _)| name.starts_with("host"));
        Some(match url.host_str() {
            _ if other_hosts.any(|(_, host)| !host.starts_with('/')) => Self::Remote,
            Some(host) => Self::of_host(host, url.port().unwrap_or(port)),
            None => Self::Socket(port),
        })
    }

    /// The location of the server at `host`, which is a name, an address, or the folder of a socket.
    pub fn of_host(host: &str, port: u16) -> Self {
        if host.is_empty() || host.starts_with('/') {
            Self::Socket(port)
        } else if host == "0.0.0.0" || host.parse::<Host>().is_ok_and(|host| host.is_localhost()) {
            Self::Port(port)
        } else {
            Self::Remote
        }
    }
}

/// Why a session does not get a variable. Each message follows the variable's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Withheld {
    /// The variable is not set.
    #[error("is not set")]
    Unset,
    /// The variable does not belong to a database on this machine.
    #[error("is not for a database on this machine; to show it anyway, start with `--allow-read .env`")]
    NotLocal,
    /// Most libraries prefer a variable to a `.env` file, so tests would use the development database.
    #[error(
        "would override the value that .env.test has for tests; to show both, start with `--allow-read '.env*'`"
    )]
    OverridesTests,
}

type Values = BTreeMap<String, String>;

/// The variables of the `.env` files in one folder. The user's own database variables override them.
///
/// A session cannot change a hidden `.env` file, but it can add one. So no file can make a value of another file local.
pub struct ProjectEnv {
    /// The variables of each file, the weakest first.
    files: Vec<Values>,
    /// The database variables in the user's environment.
    inherited: Values,
    for_tests: Values,
}

impl ProjectEnv {
    /// Reads the files in `folder`. A symlink is skipped, because a session could point it at any file.
    pub fn read(folder: &AbsPath, context: &LaunchContext) -> Result<Self, IoError> {
        let read = |names: &[&str]| {
            let paths = names.iter().map(|name| folder.join(name));
            let paths = paths
                .filter(|path| path.canonicalize().is_ok_and(|target| target == **path && target.is_file()));
            let files = paths.map(|path| {
                let bytes =
                    open_regular_no_symlinks(&path).and_then(|file| read_at_most(file, MAX_FILE_SIZE));
                Ok(parse(&String::from_utf8_lossy(&bytes.context(format_args!("read {path}"))?)))
            });
            files.collect::<Result<Vec<Values>, IoError>>()
        };
        let variables = context.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let inherited = variables.filter(|(name, value)| prefix_of(name).is_some() && !value.is_empty());
        Ok(Self {
            files: read(&FILES)?,
            inherited: inherited.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            for_tests: read(&TEST_FILES)?.into_iter().flatten().collect(),
        })
    }

    /// The files and the user's environment, the strongest first.
    fn sources(&self) -> impl Iterator<Item = &Values> {
        [&self.inherited].into_iter().chain(self.files.iter().rev())
    }

    /// The value of a variable.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.sources().find_map(|values| values.get(name)).map(String::as_str)
    }

    /// Every variable of a database, with the database's location if that is known.
    pub fn database_variables(&self) -> impl Iterator<Item = (&str, Option<Location>)> {
        let names: BTreeSet<&str> = self.sources().flat_map(Values::keys).map(String::as_str).collect();
        let located = names.into_iter().map(|name| (name, location(name, |name| self.get(name))));
        located.filter(|(name, location)| location.is_some() || prefix_of(name).is_some())
    }

    /// The value of `name`, if it belongs to a database on this machine.
    pub fn local_value(&self, name: &str) -> Result<&str, Withheld> {
        let location_in =
            |values: &Values, name: &str| location(name, |name| values.get(name).map(String::as_str));
        let source = self.sources().find(|values| values.contains_key(name)).ok_or(Withheld::Unset)?;
        let is_local = match location_in(source, name) {
            Some(location) => location != Location::Remote,
            // In the project's files, a password without a host is for the databases that the other variables name. In
            // the user's environment, it could be for any database.
            None => {
                let has_remote = |values: &Values| {
                    values.keys().any(|name| location_in(values, name) == Some(Location::Remote))
                };
                prefix_of(name).is_some()
                    && !self.inherited.contains_key(name)
                    && !self.sources().any(has_remote)
            }
        };
        match source.get(name).filter(|_| is_local) {
            None => Err(Withheld::NotLocal),
            Some(value) if self.for_tests.get(name).is_some_and(|other| other != value) => {
                Err(Withheld::OverridesTests)
            }
            Some(value) => Ok(value),
        }
    }
}

/// Where the database of the variable `name` is, by its own value or by the `HOST` beside it. `get` returns a value.
fn location<'a>(name: &str, get: impl Fn(&str) -> Option<&'a str>) -> Option<Location> {
    let value = get(name)?;
    if let Some(location) = Location::of_url(value) {
        return Some(location);
    }
    let prefix = prefix_of(name)?;
    let is_connection_string = name.ends_with("CONNECTION") && value.contains(['=', ':']);
    if name.ends_with("URL") || name.ends_with("URI") || is_connection_string {
        return Some(if value.starts_with("file:") { Location::File } else { Location::Remote });
    }
    let field = |field: &str| get(&format!("{prefix}{field}"));
    let driver = field("CONNECTION").or(field("ENGINE")).and_then(|driver| driver.rsplit('.').next());
    let usual = usual_port(prefix).or(driver.and_then(usual_port)).unwrap_or(SERVERS[0].1);
    Some(Location::of_host(field("HOST")?, field("PORT").and_then(|port| port.parse().ok()).unwrap_or(usual)))
}

fn prefix_of(name: &str) -> Option<&'static str> {
    PREFIXES.into_iter().find(|prefix| name.strip_prefix(prefix).is_some_and(|field| FIELDS.contains(&field)))
}

/// The assignments in `text` whose values are not empty.
///
/// `dotenvy` is not used, because it expands `${NAME}` from the environment of this process. A session could then write
/// a file that puts any of the user's variables into a URL. Here, only earlier variables of the same file are expanded.
fn parse(text: &str) -> Values {
    let mut values = Values::new();
    for line in text.trim_start_matches('\u{feff}').lines().take(MAX_LINES) {
        let Some((name, value)) = line.split_once('=') else { continue };
        let (name, value) = (name.trim().trim_start_matches("export ").trim_start(), value.trim());
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            continue;
        }
        let quoted = |quote: char| Some(value.strip_prefix(quote)?.split_once(quote)?.0);
        let value = match quoted('\'') {
            Some(literal) => literal.to_owned(),
            None => expand(quoted('"').or(value.split(" #").next()).unwrap_or_default().trim_end(), &values),
        };
        if (1..=MAX_VALUE_LENGTH).contains(&value.len()) && !value.contains('\0') {
            values.insert(name.to_owned(), value);
        }
    }
    values
}

fn expand(mut text: &str, values: &Values) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((reference, after)) = rest.split_once('}')
        && expanded.len() <= MAX_VALUE_LENGTH
    {
        let (name, default) = reference.split_once(":-").unwrap_or((reference, ""));
        expanded.extend([before, values.get(name).map_or(default, String::as_str)]);
        text = after;
    }
    expanded + text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn env(files: &[&str]) -> ProjectEnv {
        let files = files.iter().map(|text| parse(text)).collect();
        ProjectEnv { files, inherited: Values::new(), for_tests: Values::new() }
    }

    #[test]
    fn only_the_variables_of_a_local_database_have_a_local_value() {
        let local = env(&["\u{feff}export DB_PASSWORD='p#1' # x\r\nAPI_KEY=k\r\nAPP=app\r\n\
                         DATABASE_URL=\"postgres://u:${DB_PASS:-p}@localhost/${APP}${HOME}\""]);
        assert_eq!(local.local_value("DB_PASSWORD"), Ok("p#1"));
        assert_eq!(local.local_value("DATABASE_URL"), Ok("postgres://u:p@localhost/app"));
        assert_eq!(local.local_value("API_KEY"), Err(Withheld::NotLocal));
        for remote in [
            "DB_HOST=db.test",
            "DATABASE_URL=postgres://localhost:x@db.test/app",
            "DATABASE_URL=postgres://localhost/app?host=db.test",
            "DATABASE_URL=libsql://db.test",
            "OTHER=mongodb://localhost:1,db.test:2/app",
        ] {
            let values = env(&[&format!("DB_PASSWORD=p\n{remote}")]);
            assert_eq!(values.local_value("DB_PASSWORD"), Err(Withheld::NotLocal), "{remote}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) })]

        #[test]
        fn no_added_file_reveals_a_secret_of_another_file(
            added in "(\n(DB_URL|DB_HOST|PGHOST)=|redis://localhost/|localhost|\\$\\{(KEY|DB_PASS)\\}|'|\"|é){0,9}",
        ) {
            let hidden = "KEY=hunter2\nDB_PASS=hunter2\nDB_HOST=db.test\nPGPASSWORD=hunter2";
            for values in [env(&[hidden, &added]), env(&[&added, hidden])] {
                for name in ["DB_URL", "DB_HOST", "DB_PASS", "PGPASSWORD", "KEY"] {
                    prop_assert!(!values.local_value(name).unwrap_or_default().contains("hunter2"));
                }
            }
        }
    }
}
