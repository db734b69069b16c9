//! For each package manager: how a project shows that it uses it, and where its hosts are named.

/// A file, and the words that mark its lines that name a registry. With no words, every line counts.
pub type Clue = (&'static str, &'static [&'static str]);

pub struct Ecosystem {
    pub name: &'static str,
    /// Any of these in the project means that it is in use.
    pub markers: &'static [&'static str],
    pub in_project: &'static [Clue],
    /// Beneath the home folder.
    pub of_user: &'static [Clue],
    /// Variables that name a registry.
    pub variables: &'static [&'static str],
}

const INDEX: &[&str] = &["index-url", "index_url", "find-links"];

pub const ECOSYSTEMS: [Ecosystem; 7] = [
    Ecosystem {
        name: "cargo",
        markers: &["Cargo.toml", "Cargo.lock"],
        in_project: &[("Cargo.lock", &["source = "]), (".cargo/config.toml", &["registry", "index"])],
        of_user: &[(".cargo/config.toml", &["registry", "index"]), (".cargo/config", &["registry", "index"])],
        variables: &[],
    },
    Ecosystem {
        name: "npm",
        markers: &["package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"],
        in_project: &[
            ("package-lock.json", &["\"resolved\""]),
            ("npm-shrinkwrap.json", &["\"resolved\""]),
            ("yarn.lock", &["resolved ", "resolution:"]),
            ("pnpm-lock.yaml", &["tarball:", "repo:"]),
            (".npmrc", &["registry"]),
            (".yarnrc.yml", &["npmRegistryServer"]),
        ],
        of_user: &[
            (".npmrc", &["registry"]),
            (".yarnrc.yml", &["npmRegistryServer"]),
            (".yarnrc", &["registry"]),
        ],
        variables: &["npm_config_registry", "NPM_CONFIG_REGISTRY", "YARN_NPM_REGISTRY_SERVER"],
    },
    Ecosystem {
        name: "Python",
        markers: &[
            "pyproject.toml",
            "requirements.txt",
            "setup.py",
            "uv.lock",
            "poetry.lock",
            "Pipfile",
            "Pipfile.lock",
        ],
        in_project: &[
            ("uv.lock", &["registry = ", "url = ", "git = "]),
            ("poetry.lock", &["url = "]),
            ("Pipfile.lock", &["\"url\""]),
            ("requirements.txt", &[]),
            ("uv.toml", &["url"]),
        ],
        of_user: &[
            (".config/pip/pip.conf", INDEX),
            (".pip/pip.conf", INDEX),
            (".config/uv/uv.toml", &["url"]),
        ],
        variables: &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"],
    },
    Ecosystem {
        name: "Go",
        markers: &["go.mod", "go.sum"],
        in_project: &[],
        of_user: &[(".config/go/env", &["GOPROXY"])],
        variables: &["GOPROXY"],
    },
    Ecosystem {
        name: "Maven",
        markers: &["pom.xml"],
        in_project: &[(".mvn/wrapper/maven-wrapper.properties", &["Url"])],
        of_user: &[(".m2/settings.xml", &["<url>"])],
        variables: &[],
    },
    Ecosystem {
        name: "Gradle",
        markers: &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"],
        in_project: &[("gradle/wrapper/gradle-wrapper.properties", &["distributionUrl"])],
        of_user: &[],
        variables: &[],
    },
    Ecosystem {
        name: "Bundler",
        markers: &["Gemfile", "Gemfile.lock"],
        in_project: &[("Gemfile.lock", &["remote:"])],
        of_user: &[],
        variables: &[],
    },
];
