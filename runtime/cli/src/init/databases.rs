//! The ports of the project's databases on this machine, and the variables that programs need to use them.

use std::collections::BTreeMap;

use airlock_base::IoError;
use airlock_policy::credentials::urls;
use airlock_policy::language::DatabaseVariable;
use airlock_policy::language::yaml::{self, Node};
use airlock_policy::project_env::{Location, ProjectEnv, usual_port};

use super::findings::Findings;
use super::note::Note;
use super::project::{Project, read};

#[rustfmt::skip]
const COMPOSE_FILES: [&str; 8] = [
    "compose.yaml", "compose.yml", "compose.override.yaml", "compose.override.yml", "docker-compose.yaml",
    "docker-compose.yml", "docker-compose.override.yaml", "docker-compose.override.yml",
];
/// Files in which the URL of a database may appear.
#[rustfmt::skip]
const FILES_WITH_URLS: [&str; 13] = [
    ".env.example", ".env.sample", ".env.test", "prisma/schema.prisma", "alembic.ini", "settings.py", "config.py",
    "config/database.yml", "knexfile.js", "drizzle.config.ts", "src/main/resources/application.properties",
    "src/main/resources/application.yml", "src/main/resources/application.yaml",
];
/// Files that describe a database by separate keys, with the key of the driver. They are Rails's and Django's.
const FILES_WITH_KEYS: [(&str, &str); 2] = [("config/database.yml", "adapter"), ("settings.py", "engine")];

pub fn find(project: &Project<'_>, findings: &mut Findings) -> Result<(), IoError> {
    let mut variables: BTreeMap<String, Vec<(DatabaseVariable, String)>> = BTreeMap::new();
    for folder in &project.folders {
        let env = ProjectEnv::read(folder, project.context)?;
        for file in COMPOSE_FILES {
            for port in compose_ports(&read(&folder.join(file))?.unwrap_or_default(), &env) {
                findings.add_local_port(port, file);
            }
        }
        let prefix = folder.relative_to(&project.context.workspace);
        for (name, value) in local_variables(&env, findings) {
            if let Ok(variable) = prefix.join(name).to_string_lossy().parse() {
                variables.entry(name.to_owned()).or_default().push((variable, value.to_owned()));
            }
        }
    }
    for (name, mut found) in variables {
        found.dedup_by(|(_, value), (_, other)| value == other);
        match <[_; 1]>::try_from(found) {
            Ok([(variable, _)]) => _ = findings.database_env.insert(variable),
            Err(_) => findings.note(Note::ConflictingVariable(name)),
        }
    }

    for file in FILES_WITH_URLS {
        for text in project.read_all(file)? {
            for location in urls::in_file(&text.replace("+psycopg2", ""), &[])
                .iter()
                .filter_map(|url| Location::of_url(url))
            {
                add_location(findings, location, file);
            }
        }
    }
    for (file, driver_key) in FILES_WITH_KEYS {
        for location in project.read_all(file)?.iter().filter_map(|text| location_by_keys(text, driver_key)) {
            add_location(findings, location, file);
        }
    }
    Ok(())
}

/// Adds the ports that `env` names, and returns the variables that a session can get.
fn local_variables<'a>(env: &'a ProjectEnv, findings: &mut Findings) -> Vec<(&'a str, &'a str)> {
    let mut variables = Vec::new();
    for (name, location) in env.database_variables() {
        location.into_iter().for_each(|location| add_location(findings, location, ".env"));
        match env.local_value(name) {
            Ok(value) => variables.push((name, value)),
            Err(cause) => findings.note(Note::Variable { name: name.to_owned(), cause }),
        }
    }
    variables
}

fn add_location(findings: &mut Findings, location: Location, origin: &str) {
    match location {
        Location::Port(port) => findings.add_local_port(port, origin),
        Location::Socket(port) => {
            findings.add_local_port(port, origin);
            findings.note(Note::DatabaseSocket(origin.to_owned()));
        }
        Location::File | Location::Remote => {}
    }
}

/// The ports of this machine at which the databases in a compose file are published.
fn compose_ports(text: &str, env: &ProjectEnv) -> Vec<u16> {
    // Compose has two tags of its own, and reports a file that is not YAML itself.
    let text = text.replace("!override", "").replace("!reset", "");
    let Ok(root) = yaml::parse("", text.as_bytes()) else { return Vec::new() };
    let mut ports = Vec::new();
    for (name, service) in
        root.get("services").and_then(|services| services.entries().ok()).unwrap_or_default()
    {
        let image = service.get("image").unwrap_or(name).text().unwrap_or_default();
        let is_database = image.rsplit('/').next().and_then(usual_port).is_some()
            || name.text().is_ok_and(|name| name == "db");
        let entries = service.get("ports").filter(|_| is_database).map(Node::list).unwrap_or_default();
        ports.extend(entries.iter().filter_map(|entry| published_port(entry, env)));
    }
    ports
}

/// Reads `[ADDRESS:]HOSTPORT:PORT`, or a map with `published`. The port may be `${NAME:-DEFAULT}`.
fn published_port(entry: &Node, env: &ProjectEnv) -> Option<u16> {
    let published = match entry.get("published") {
        Some(port) => port.text().ok()?,
        None => entry.text().ok()?.rsplit_once(':')?.0,
    };
    let Some((_, reference)) = published.strip_suffix('}').and_then(|text| text.rsplit_once("${")) else {
        return published.rsplit(':').next()?.parse().ok();
    };
    let (name, default) = reference.split_once('-').unwrap_or((reference, ""));
    env.get(name.trim_end_matches(':')).unwrap_or(default).parse().ok()
}

/// Reads the first database in a file with lines such as `port: 5432` or `"PORT": "5432",`. Where a value is computed,
/// its last word is taken for the default.
fn location_by_keys(text: &str, driver_key: &str) -> Option<Location> {
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character);
    let value_of = |key: &str| {
        text.lines().filter(|line| !line.trim_start().starts_with('#')).find_map(|line| {
            let mut words = line.split(" #").next()?.split(is_separator).filter(|word| !word.is_empty());
            words.next().filter(|first| first.eq_ignore_ascii_case(key))?;
            words.next_back()
        })
    };
    let usual = usual_port(value_of(driver_key)?.rsplit('.').next()?)?;
    let port = value_of("port").and_then(|port| port.parse().ok()).unwrap_or(usual);
    Some(Location::of_host(value_of("host").unwrap_or_default(), port))
}
