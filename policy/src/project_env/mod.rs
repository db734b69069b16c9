//! The settings of local databases in a project's `.env` files, which sessions cannot read.

mod dotenv;

use std::collections::BTreeSet;

use airlock_base::{AbsPath, Context, IoError};
use airlock_proxy::Host;
use airlock_sandbox::{open_regular_no_symlinks, read_at_most};
use url::Url;

use self::dotenv::{Values, parse};
use crate::context::LaunchContext;

/// The files that programs read during development, the weakest first.
const FILES: [&str; 4] = [".env", ".env.development", ".env.local", ".env.development.local"];
const TEST_FILES: [&str; 3] = [".env.test", ".env.test.local", ".env.testing"];
const MAX_FILE_SIZE: u64 = 1 << 20;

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
        if value.starts_with("sqlite")
            && let Some((scheme, rest)) = value.split_once(":/")
        {
            // Hosted databases have schemes such as `sqlitecloud` and `sqlite+libsql`.
            let is_local_driver = scheme.starts_with("sqlite+") && !scheme.contains("libsql");
            let is_file =
                matches!(scheme, "sqlite" | "sqlite3") || (is_local_driver && rest.starts_with("//"));
            return Some(if is_file { Self::File } else { Self::Remote });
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
    /// Airlock cannot tell what the value would be.
    #[error(
        "refers to a variable that its file does not set; to show the file, start with `--allow-read .env`"
    )]
    Unresolved,
    /// Most libraries prefer a variable to a `.env` file, so tests would use the development database.
    #[error(
        "would override the value that .env.test has for tests; to show both, start with `--allow-read '.env*'`"
    )]
    OverridesTests,
}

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
        let source = self.sources().find(|values| values.contains_key(name)).ok_or(Withheld::Unset)?;
        let is_local = match location(name, |name| source.get(name).map(String::as_str)) {
            Some(location) => location != Location::Remote,
            // A variable without a host is local only if a local URL beside it has the same text anyway.
            None => {
                let is_local_url =
                    |url: &&String| Location::of_url(url).is_some_and(|it| it != Location::Remote);
                prefix_of(name).is_some()
                    && source.values().filter(is_local_url).any(|url| url.contains(&source[name]))
            }
        };
        match source.get(name).filter(|_| is_local) {
            None => Err(Withheld::NotLocal),
            Some(value) if value.contains("${") => Err(Withheld::Unresolved),
            Some(value) if self.for_tests.get(name).is_some_and(|other| other != value) => {
                Err(Withheld::OverridesTests)
            }
            Some(value) => Ok(value),
        }
    }
}

/// Where the database of the variable `name` is, by its own value or by the `HOST` or `URL` beside it.
/// `get` returns a variable's value.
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
    if field("HOST").is_none() {
        return Location::of_url(field("URL").or(field("URI"))?);
    }
    let driver = field("CONNECTION").or(field("ENGINE")).and_then(|driver| driver.rsplit('.').next());
    let usual = usual_port(prefix).or(driver.and_then(usual_port)).unwrap_or(SERVERS[0].1);
    Some(Location::of_host(field("HOST")?, field("PORT").and_then(|port| port.parse().ok()).unwrap_or(usual)))
}

fn prefix_of(name: &str) -> Option<&'static str> {
    PREFIXES.into_iter().find(|prefix| name.strip_prefix(prefix).is_some_and(|field| FIELDS.contains(&field)))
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
        let local = env(&["DB_PASSWORD=p#1\nAPI_KEY=k\nDB_URL=postgres://localhost/app\n\
                           PGUSER=me\nPGPASSWORD=other\nDATABASE_URL=postgres://me@localhost/${HOME}"]);
        assert_eq!(local.local_value("DB_PASSWORD"), Ok("p#1"));
        assert_eq!(local.local_value("PGUSER"), Ok("me"));
        assert_eq!(local.local_value("PGPASSWORD"), Err(Withheld::NotLocal));
        assert_eq!(local.local_value("API_KEY"), Err(Withheld::NotLocal));
        assert_eq!(local.local_value("DATABASE_URL"), Err(Withheld::Unresolved));
        for (url, location) in [
            ("sqlite://data.db", Location::File),
            ("sqlite+aiosqlite:///data.db", Location::File),
            ("sqlite+libsql://db.test/?authToken=t", Location::Remote),
            ("sqlitecloud://db.test/app?apikey=k", Location::Remote),
        ] {
            assert_eq!(Location::of_url(url), Some(location), "{url}");
        }
        for remote in [
            "",
            "DB_HOST=db.test",
            "DB_HOST=${ELSEWHERE}",
            "DB_SERVER=db.test\nREDIS_URL=redis://localhost",
            "DATABASE_URL=postgres://localhost:x@db.test/app",
            "DATABASE_URL=postgres://localhost/app?host=db.test",
            "DATABASE_URL=libsql://db.test",
            "OTHER=mongodb://localhost:1,db.test:2/app",
        ] {
            let values = env(&[&format!("DB_PASSWORD=hunter2\n{remote}")]);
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
