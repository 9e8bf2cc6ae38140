//! The files that a scope speaks of, as patterns on `file_path`.
//!
//! The policy model does not see the project, so it may name a whole kind of file and need not know the language.

use std::sync::LazyLock;

use globset::{Glob, GlobSet};
use regex_automata::meta::Regex;

use crate::common::text::as_pattern;

const MANIFESTS: &str = "package.json deno.{json,jsonc} pnpm-workspace.yaml pyproject.toml setup.{py,cfg} Pipfile \
    {requirements,constraints}*.{txt,in} *-requirements.{txt,in} **/requirements/*.{txt,in} environment.{yml,yaml} \
    Cargo.toml go.{mod,work} Gemfile *.gemspec composer.json pom.xml {build,settings}.{gradle,gradle.kts} libs.versions.toml \
    build.sbt *.{csproj,fsproj} Directory.Packages.props Package.swift Podfile pubspec.yaml mix.exs *.cabal \
    conanfile.{txt,py} vcpkg.json flake.nix .gitmodules";
const LOCKS: &str = "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml bun.lockb go.sum go.work.sum \
    {yarn,bun,deno,uv,poetry,pdm,Pipfile,Cargo,Gemfile,composer,Podfile,pubspec,mix,flake}.lock pylock*.toml \
    gradle.lockfile packages.lock.json Package.resolved";
const BUILD: &str = "{Makefile,makefile,GNUmakefile,Justfile,justfile,Rakefile} *.mk Makefile.{am,in} configure.ac \
    CMakeLists.txt *.cmake meson.build build.{rs,zig} {BUILD,WORKSPACE,MODULE}.bazel Taskfile.{yml,yaml} tox.ini \
    noxfile.py {Dockerfile,Containerfile}{,.*} {docker-,}compose.{yml,yaml} gradlew mvnw \
    {webpack,rollup,vite}.config.{js,cjs,mjs,ts,mts} {gulpfile,Gruntfile}.js";
/// These are manifests, and hold the build's settings too.
const BUILD_MANIFESTS: &str = "package.json pyproject.toml setup.{py,cfg} Cargo.toml pom.xml *.gemspec build.sbt \
    {build,settings}.{gradle,gradle.kts} *.{csproj,fsproj} Package.swift mix.exs";
const CI: &str = ".github/{workflows,actions}/** .github/dependabot.{yml,yaml} .{circleci,buildkite,woodpecker}/** \
    .{gitea,forgejo}/workflows/** .{gitlab-ci,travis,drone,cirrus,appveyor}.yml appveyor.yml Jenkinsfile \
    {azure,bitbucket}-pipelines.yml .pre-commit-config.yaml";

/// A manifest in these folders belongs to an installed package or is an input to the tests. It is not the project's.
pub const NOT_THE_PROJECTS: &str =
    "(^|/)(node_modules|site-packages|fixtures|__fixtures__|testdata|test-data|test_data)/";

/// A kind of file that "code" leaves out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Dependencies,
    Build,
    Ci,
}

impl Group {
    pub const ALL: [Self; 3] = [Self::Dependencies, Self::Build, Self::Ci];

    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "dependencies" => Some(Self::Dependencies),
            "build" => Some(Self::Build),
            "ci" => Some(Self::Ci),
            _ => None,
        }
    }

    pub fn pattern(self) -> String {
        any_of(match self {
            Self::Dependencies => &[MANIFESTS, LOCKS],
            // A new version or feature in a manifest shows in its lock file.
            Self::Build => &[BUILD, BUILD_MANIFESTS, LOCKS],
            Self::Ci => &[CI],
        })
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Dependencies => "dependencies",
            Self::Build => "build files",
            Self::Ci => "CI files",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Files {
    Group(Group),
    Glob { written: String, pattern: String },
}

impl Files {
    /// As in `.gitignore`, a glob with no `/` inside matches at any depth, and a folder stands for all that is in it.
    pub fn glob(written: &str) -> Option<Self> {
        let glob = written.trim_end_matches('/');
        let (start, glob) = match glob.strip_prefix("./").or(glob.strip_prefix('/')) {
            _ if glob == "." => ("^", "**"),
            Some(rooted) => ("^", rooted),
            None => (if glob.contains('/') { "^" } else { "(^|/)" }, glob),
        };
        if glob.is_empty() || glob.starts_with('!') {
            return None;
        }
        let mut pattern = format!("{start}{}(/|$)", translate(glob)?);
        // A package manager cannot change a manifest without its lock file.
        let name = glob.rsplit('/').next().unwrap_or(glob);
        let manifests = MANIFESTS.split(' ').filter_map(|manifest| Glob::new(manifest).ok());
        if GlobSet::new(manifests).is_ok_and(|manifests| manifests.is_match(name)) {
            pattern = format!("{pattern}|{}", any_of(&[LOCKS]));
        }
        Some(Self::Glob { written: written.to_owned(), pattern })
    }

    pub fn pattern(&self) -> String {
        match self {
            Self::Group(group) => group.pattern(),
            Self::Glob { pattern, .. } => pattern.clone(),
        }
    }
}

impl std::fmt::Display for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Group(group) => f.write_str(group.description()),
            Self::Glob { written, .. } => write!(f, "`{written}`"),
        }
    }
}

/// Whether the file lists a project's dependencies, as a manifest or a lock file does.
pub fn lists_dependencies(path: &str) -> bool {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&any_of(&[MANIFESTS, LOCKS])).ok());
    PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(path))
}

pub fn is_lock_file(path: &str) -> bool {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&any_of(&[LOCKS])).ok());
    PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(path))
}

/// Matches a path that ends as one of the globs in these lists does.
fn any_of(lists: &[&str]) -> String {
    let globs = lists.iter().flat_map(|list| list.split(' ')).map(|glob| glob.trim_start_matches("**/"));
    format!("(^|/)({})$", Vec::from_iter(globs.filter_map(translate)).join("|"))
}

/// Nothing if its braces do not pair up. Brackets stand for themselves, as they do in `app/[id]/page.tsx`.
fn translate(glob: &str) -> Option<String> {
    let mut pattern = String::new();
    let mut depth = 0_usize;
    let mut rest = glob;
    while let Some(first) = rest.chars().next() {
        let token = ["**/", "**"].into_iter().find(|it| rest.starts_with(it)).unwrap_or(&rest[..first.len_utf8()]);
        rest = &rest[token.len()..];
        match token {
            "**/" => pattern += "(.*/)?",
            "**" => pattern += ".*",
            "*" => pattern += "[^/]*",
            "?" => pattern += "[^/]",
            "," if depth > 0 => pattern += "|",
            "{" => {
                depth += 1;
                pattern += "(";
            }
            "}" => {
                depth = depth.checked_sub(1)?;
                pattern += ")";
            }
            literal => pattern += &as_pattern(literal),
        }
    }
    (depth == 0).then_some(pattern)
}
