//! For each package manager: how to detect that a project uses it, and where its registries are named.

use airlock_base::AbsPath;
use airlock_policy::builtin::home_locations;
use airlock_policy::context::LaunchContext;
use airlock_policy::credentials::{
    NPM_REGISTRY_VARIABLES, PYTHON_INDEX_VARIABLES, cargo_config_files, npmrc_files, python_config_files,
};
use airlock_proxy::Registry;

pub struct Ecosystem {
    pub registry: Registry,
    /// A folder that contains any of these files uses the package manager.
    pub marker_files: &'static [&'static str],
    /// Files in the project that can name a registry, a repository or a package.
    pub project_files: &'static [ProjectFile],
    /// The user's files that can name a registry.
    pub user_files: fn(&LaunchContext) -> Vec<AbsPath>,
    /// In those files, only a URL that follows one of these keys counts.
    pub user_keys: &'static [&'static str],
    /// Environment variables that can name a registry.
    pub variables: &'static [&'static str],
    /// The public registry, and the hosts of its files.
    pub defaults: &'static [&'static str],
}

/// What the URLs after some keys are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Index,
    Repository,
    /// One package, which may be a git repository.
    Package,
}

pub struct ProjectFile {
    pub role: Role,
    pub path: &'static str,
    /// Only a URL that follows one of these keys counts. If the list is empty, every URL counts.
    pub keys: &'static [&'static str],
}

const fn file(role: Role, path: &'static str, keys: &'static [&'static str]) -> ProjectFile {
    ProjectFile { role, path, keys }
}

const PIP_KEYS: &[&str] = &["index-url", "index_url", "find-links", "-i "];

pub const ECOSYSTEMS: [Ecosystem; 7] = [
    Ecosystem {
        registry: Registry::Cargo,
        marker_files: &["Cargo.toml", "Cargo.lock"],
        project_files: &[
            file(Role::Index, ".cargo/config.toml", &["sparse+"]),
            file(Role::Index, "Cargo.lock", &["source = \"sparse+"]),
            file(Role::Repository, "Cargo.lock", &["source = \"git+", "source = \"registry+"]),
        ],
        user_files: cargo_config_files,
        user_keys: &["sparse+"],
        variables: &[],
        defaults: &["https://index.crates.io", "https://static.crates.io"],
    },
    Ecosystem {
        registry: Registry::Npm,
        marker_files: &["package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"],
        project_files: &[
            file(Role::Index, ".npmrc", &["registry=", "registry ="]),
            file(Role::Index, ".yarnrc.yml", &["npmRegistryServer"]),
            file(Role::Index, ".yarnrc", &["registry"]),
            file(Role::Package, "package-lock.json", &["\"resolved\""]),
            file(Role::Package, "npm-shrinkwrap.json", &["\"resolved\""]),
            file(Role::Package, "yarn.lock", &["resolved ", "resolution:"]),
            file(Role::Package, "pnpm-lock.yaml", &["tarball:", "repo:"]),
        ],
        user_files: |context| {
            [npmrc_files(context), [".yarnrc.yml", ".yarnrc"].map(|name| context.home.join(name)).into()]
                .concat()
        },
        user_keys: &["registry=", "registry =", "registry \"", "registry\" ", "npmRegistryServer"],
        variables: &NPM_REGISTRY_VARIABLES,
        defaults: &["https://registry.npmjs.org"],
    },
    Ecosystem {
        registry: Registry::Python,
        marker_files: &[
            "pyproject.toml",
            "requirements.txt",
            "setup.py",
            "uv.lock",
            "poetry.lock",
            "Pipfile",
            "Pipfile.lock",
        ],
        project_files: &[
            file(Role::Index, "requirements.txt", PIP_KEYS),
            file(Role::Index, "requirements-dev.txt", PIP_KEYS),
            file(Role::Index, "pyproject.toml", PIP_KEYS),
            file(Role::Index, "uv.toml", PIP_KEYS),
            file(Role::Index, "uv.lock", &["registry = "]),
            file(Role::Index, "Pipfile.lock", &["\"url\""]),
            file(Role::Repository, "uv.lock", &["git = "]),
            file(Role::Repository, "requirements.txt", &["git+"]),
            file(Role::Repository, "pyproject.toml", &["git+", "git = "]),
            file(Role::Package, "uv.lock", &["url = "]),
            file(Role::Package, "poetry.lock", &["url = "]),
            file(Role::Package, "requirements.txt", &[]),
        ],
        user_files: python_config_files,
        user_keys: &["url", "find-links"],
        variables: &PYTHON_INDEX_VARIABLES,
        defaults: &["https://pypi.org/simple", "https://files.pythonhosted.org"],
    },
    Ecosystem {
        registry: Registry::Files,
        marker_files: &["go.mod", "go.sum"],
        project_files: &[],
        user_files: |context| home_locations(context, ".config/go/env"),
        user_keys: &["GOPROXY"],
        variables: &["GOPROXY"],
        defaults: &["https://proxy.golang.org", "https://sum.golang.org"],
    },
    Ecosystem {
        registry: Registry::Files,
        marker_files: &["pom.xml"],
        project_files: &[file(Role::Package, ".mvn/wrapper/maven-wrapper.properties", &["Url"])],
        user_files: |context| vec![context.home.join(".m2/settings.xml")],
        user_keys: &["<url>"],
        variables: &[],
        defaults: &["https://repo.maven.apache.org"],
    },
    Ecosystem {
        registry: Registry::Files,
        marker_files: &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"],
        project_files: &[file(
            Role::Package,
            "gradle/wrapper/gradle-wrapper.properties",
            &["distributionUrl"],
        )],
        user_files: |_| Vec::new(),
        user_keys: &[],
        variables: &[],
        defaults: &[
            "https://repo.maven.apache.org",
            "https://plugins.gradle.org",
            "https://plugins-artifacts.gradle.org",
        ],
    },
    Ecosystem {
        registry: Registry::Files,
        marker_files: &["Gemfile", "Gemfile.lock"],
        project_files: &[
            file(Role::Index, "Gemfile", &["source "]),
            file(Role::Package, "Gemfile.lock", &["remote:"]),
        ],
        user_files: |_| Vec::new(),
        user_keys: &[],
        variables: &[],
        defaults: &["https://rubygems.org", "https://index.rubygems.org"],
    },
];
