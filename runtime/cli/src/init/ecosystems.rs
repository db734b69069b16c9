//! For each package manager: how to detect that a project uses it, and where its registries are configured.

pub struct Ecosystem {
    pub name: &'static str,
    /// A directory that contains any of these files uses the package manager.
    pub marker_files: &'static [&'static str],
    /// Files in the project that can name a registry.
    pub project_files: &'static [RegistryFile],
    /// Files in the home directory that can name a registry.
    pub user_files: &'static [RegistryFile],
    /// Environment variables that can name a registry.
    pub variables: &'static [&'static str],
}

/// A lockfile or config file that can contain the URL of a registry.
pub struct RegistryFile {
    /// Relative to the project or the home directory.
    pub path: &'static str,
    /// Only a URL that follows one of these keys counts. If the list is empty, every URL counts.
    pub keys: &'static [&'static str],
}

const fn file(path: &'static str, keys: &'static [&'static str]) -> RegistryFile {
    RegistryFile { path, keys }
}

const PIP_INDEX_KEYS: &[&str] = &["index-url", "index_url", "find-links"];

pub const ECOSYSTEMS: [Ecosystem; 7] = [
    Ecosystem {
        name: "cargo",
        marker_files: &["Cargo.toml", "Cargo.lock"],
        project_files: &[
            file("Cargo.lock", &["source = "]),
            file(".cargo/config.toml", &["registry", "index"]),
        ],
        user_files: &[
            file(".cargo/config.toml", &["registry", "index"]),
            file(".cargo/config", &["registry", "index"]),
        ],
        variables: &[],
    },
    Ecosystem {
        name: "npm",
        marker_files: &["package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"],
        project_files: &[
            file("package-lock.json", &["\"resolved\""]),
            file("npm-shrinkwrap.json", &["\"resolved\""]),
            file("yarn.lock", &["resolved ", "resolution:"]),
            file("pnpm-lock.yaml", &["tarball:", "repo:"]),
            file(".npmrc", &["registry"]),
            file(".yarnrc.yml", &["npmRegistryServer"]),
        ],
        user_files: &[
            file(".npmrc", &["registry"]),
            file(".yarnrc.yml", &["npmRegistryServer"]),
            file(".yarnrc", &["registry"]),
        ],
        variables: &["npm_config_registry", "NPM_CONFIG_REGISTRY", "YARN_NPM_REGISTRY_SERVER"],
    },
    Ecosystem {
        name: "Python",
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
            file("uv.lock", &["registry = ", "url = ", "git = "]),
            file("poetry.lock", &["url = "]),
            file("Pipfile.lock", &["\"url\""]),
            file("requirements.txt", &[]),
            file("uv.toml", &["url"]),
        ],
        user_files: &[
            file(".config/pip/pip.conf", PIP_INDEX_KEYS),
            file(".pip/pip.conf", PIP_INDEX_KEYS),
            file(".config/uv/uv.toml", &["url"]),
        ],
        variables: &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"],
    },
    Ecosystem {
        name: "Go",
        marker_files: &["go.mod", "go.sum"],
        project_files: &[],
        user_files: &[file(".config/go/env", &["GOPROXY"])],
        variables: &["GOPROXY"],
    },
    Ecosystem {
        name: "Maven",
        marker_files: &["pom.xml"],
        project_files: &[file(".mvn/wrapper/maven-wrapper.properties", &["Url"])],
        user_files: &[file(".m2/settings.xml", &["<url>"])],
        variables: &[],
    },
    Ecosystem {
        name: "Gradle",
        marker_files: &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"],
        project_files: &[file("gradle/wrapper/gradle-wrapper.properties", &["distributionUrl"])],
        user_files: &[],
        variables: &[],
    },
    Ecosystem {
        name: "Bundler",
        marker_files: &["Gemfile", "Gemfile.lock"],
        project_files: &[file("Gemfile.lock", &["remote:"])],
        user_files: &[],
        variables: &[],
    },
];
