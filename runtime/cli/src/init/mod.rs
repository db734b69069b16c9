//! Writes a first policy that suits a project. Its files are read as text; nothing of it is run.

mod ecosystems;

use std::collections::{BTreeMap, BTreeSet};

use airlock_base::{AbsPath, Context};
use airlock_policy::blueprint::builtin::{hidden, places};
use airlock_policy::blueprint::git::Repository;
use airlock_policy::git_config::GitConfig;
use airlock_policy::language as policy;
use airlock_policy::language::{FILE_NAMES, PolicyError, file_in};
use airlock_policy::setting::Setting;
use airlock_proxy::Host;
use airlock_sandbox::{open_regular, read_at_most};
use url::Url;

use self::ecosystems::{Clue, ECOSYSTEMS, Ecosystem};
use crate::Error;

const LARGEST_LOCKFILE: u64 = 64 << 20;
/// Folders beside the project's own in which a package manager's files are not the project's.
const SKIPPED: [&str; 3] = ["node_modules", "target", "vendor"];

/// Writes the policy into the current directory, and returns its path.
pub fn write(setting: &Setting) -> Result<AbsPath, Error> {
    if setting.home.is_within(&setting.cwd) {
        return Err(PolicyError::at(
            &setting.cwd,
            "no policy is looked for here; run this in a project's folder",
        )
        .into());
    }
    if let Some(existing) = file_in(&setting.cwd)? {
        return Err(PolicyError::at(
            setting.name_of(&existing),
            "there is a policy here already; edit it, or remove it first",
        )
        .into());
    }
    let (path, text) = (setting.cwd.join(FILE_NAMES[0]), Findings::of(setting)?.policy());
    policy::save(&path, text.as_bytes(), false)?;
    Ok(path)
}

/// Each host and port comes with the first place that named it.
#[derive(Default)]
struct Findings {
    hosts: Vec<(Host, String)>,
    local_ports: BTreeMap<u16, String>,
    variables: BTreeSet<&'static str>,
    remarks: BTreeSet<String>,
}

impl Findings {
    fn of(setting: &Setting) -> Result<Self, Error> {
        let mut findings = Self::default();
        let entries =
            std::fs::read_dir(&setting.cwd).context(format_args!("list {}", setting.cwd))?.flatten();
        let subfolders = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| entry.file_name());
        let subfolders = subfolders.filter(|name| {
            !name.as_encoded_bytes().starts_with(b".") && !SKIPPED.iter().any(|skipped| name == skipped)
        });
        let folders: BTreeSet<AbsPath> =
            subfolders.map(|name| setting.cwd.join(name)).chain([setting.cwd.clone()]).collect();
        for ecosystem in &ECOSYSTEMS {
            let using: Vec<_> = folders
                .iter()
                .filter(|folder| ecosystem.markers.iter().any(|name| folder.join(name).is_file()))
                .collect();
            if !using.is_empty() {
                findings.add_ecosystem(ecosystem, &using, setting)?;
            }
        }
        if let Some(git_dir) =
            Repository::find(&setting.cwd, &setting.home).and_then(|repository| repository.common)
        {
            let config = GitConfig::read(&git_dir.join("config"));
            config
                .values("remote.url")
                .chain(config.values("remote.pushurl"))
                .for_each(|remote| findings.add_remote(remote));
        }
        Ok(findings)
    }

    fn add_ecosystem(
        &mut self,
        ecosystem: &Ecosystem,
        folders: &[&AbsPath],
        setting: &Setting,
    ) -> Result<(), Error> {
        let mut is_named = false;
        for (folder, clue) in
            folders.iter().flat_map(|folder| ecosystem.in_project.iter().map(move |clue| (folder, clue)))
        {
            is_named |= self.add_file(&folder.join(clue.0), clue, clue.0)?;
        }
        for clue in ecosystem.of_user {
            for path in places(setting, clue.0) {
                let names_one = self.add_file(&path, clue, &format!("~/{}", clue.0))?;
                is_named |= names_one;
                if names_one && hidden(setting).contains(&path) {
                    self.remarks.insert(format!("~/{0} is hidden inside, as it may hold tokens. Name its registry in the project's {0}.", clue.0));
                }
            }
        }
        for (name, value) in
            ecosystem.variables.iter().filter_map(|name| Some((*name, setting.variable(name)?.to_str()?)))
        {
            addresses(value).for_each(|address| self.add_address(address, &format!("${name}")));
            is_named = true;
            if value.contains('@') {
                self.remarks.insert(format!("${name} holds a password, so it is not passed on."));
            } else {
                self.variables.insert(name);
            }
        }
        if !is_named {
            self.remarks.insert(format!(
                "No file names a registry for {}. Install once inside, and Airlock names the hosts to add.",
                ecosystem.name
            ));
        }
        Ok(())
    }

    /// Says whether the file names any address.
    fn add_file(&mut self, path: &AbsPath, (_, words): &Clue, place: &str) -> Result<bool, Error> {
        let Some(file) = open_regular(path) else { return Ok(false) };
        let bytes = read_at_most(file, LARGEST_LOCKFILE).context(format_args!("read {path}"))?;
        let text = String::from_utf8_lossy(&bytes).replace("\\:", ":").replace("\\/", "/");
        // In pip's settings, further addresses follow on indented lines.
        let text = text.lines().fold(String::new(), |joined, line| {
            let goes_on = line.starts_with([' ', '\t']) && line.trim_start().starts_with("http");
            joined + if goes_on { " " } else { "\n" } + line
        });
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', ';']))
            .filter_map(|line| line.split(" #").next());
        // A file may be all on one line, so only the value that follows a word counts.
        let found: Vec<&str> = match words {
            [] => lines.flat_map(addresses).collect(),
            words => {
                let marked = lines.flat_map(|line| {
                    words
                        .iter()
                        .flat_map(move |word| line.match_indices(word).map(move |(at, _)| &line[at..]))
                });
                marked
                    .filter_map(|rest| rest.split(",\"").next()?.split(", \"").next())
                    .flat_map(addresses)
                    .collect()
            }
        };
        for address in &found {
            // Cargo's lockfile calls its own registry by the git repository that once was its index.
            let repository = address.strip_prefix("https://github.com/rust-lang/");
            match repository.and_then(|name| name.strip_suffix("-index")) {
                Some(registry) => ["index", "static"]
                    .iter()
                    .for_each(|part| self.add_address(&format!("https://{part}.{registry}"), place)),
                None => self.add_address(address, place),
            }
        }
        Ok(!found.is_empty())
    }

    fn add_remote(&mut self, remote: &str) {
        match remote.split_once(':') {
            Some((_, rest)) if rest.starts_with("//") => self.add_address(remote, "git remote"),
            Some((login, _)) if !login.contains('/') => {
                self.add_address(&format!("ssh://{login}"), "git remote")
            }
            _ => {}
        }
    }

    /// Only the host is taken, and only once it has parsed as one: the rest may hold a password, or YAML.
    fn add_address(&mut self, address: &str, place: &str) {
        let Some((host, port)) = Url::parse(address)
            .ok()
            .and_then(|url| Some((url.host_str()?.parse::<Host>().ok()?, url.port_or_known_default())))
        else {
            return;
        };
        match (&host, port) {
            (_, Some(port)) if host.is_localhost() && port > 0 => {
                self.local_ports.entry(port).or_insert_with(|| place.to_owned());
            }
            // Listing an address of this machine or its link would open all its ports.
            (Host::Address(_), _) => drop(
                self.remarks
                    .insert(format!("{place} names the address {host}. Add it yourself if you mean it.")),
            ),
            _ if host.is_localhost() || self.hosts.iter().any(|(known, _)| *known == host) => {}
            _ => self.hosts.push((host, place.to_owned())),
        }
    }

    fn policy(&self) -> String {
        let mut lines = vec![
            "# Airlock's policy for this project. `airlock explain` shows what it comes to.".to_owned(),
            "# Without any rule a session writes the project and the package caches, cannot read".to_owned(),
            "# your keys or .env files, and reaches only its agent's own hosts.".to_owned(),
            String::new(),
        ];
        let items = |items: Vec<(String, &String)>| {
            let width = items.iter().map(|(item, _)| item.len()).max().unwrap_or(0);
            items
                .into_iter()
                .map(move |(item, place)| format!("    - {item:width$}  # {place}"))
                .collect::<Vec<_>>()
        };
        let quoted = |host: &Host| {
            if host.to_string().contains('.') { host.to_string() } else { format!("\"{host}\"") }
        };
        lines.extend(
            ["network:", if self.hosts.is_empty() { "  domains: []" } else { "  domains:" }]
                .map(str::to_owned),
        );
        lines.extend(items(self.hosts.iter().map(|(host, place)| (quoted(host), place)).collect()));
        lines.push(
            if self.local_ports.is_empty() {
                "  # local_ports: [5432]  # servers on this machine"
            } else {
                "  local_ports:"
            }
            .to_owned(),
        );
        lines.extend(items(self.local_ports.iter().map(|(port, place)| (port.to_string(), place)).collect()));
        lines.extend(self.remarks.iter().map(|remark| format!("# {remark}")));
        lines.push(String::new());
        lines.push(match Vec::from_iter(self.variables.iter().copied()).join(", ") {
            none if none.is_empty() => "# env: [CI]  # variables of yours to pass on".to_owned(),
            names => format!("env: [{names}]"),
        });
        lines.extend(
            [
                "",
                "# fs:",
                "#   - ro:./.env             # show a hidden file",
                "#   - deny:./customer-data  # hide another",
                "",
            ]
            .map(str::to_owned),
        );
        lines.join("\n")
    }
}

/// The URLs in `text`, without a prefix such as `git+`.
fn addresses(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("://").filter_map(|(at, _)| {
        let scheme = text[..at].rsplit(|letter: char| !letter.is_ascii_alphabetic()).next()?;
        text[at - scheme.len()..]
            .split(|letter: char| letter.is_whitespace() || "\"',|<>".contains(letter))
            .next()
    })
}
