use serde_json::{Value, json};

use super::TaskScope;
use crate::common::call::Call;
use crate::policy::prover::{Comparison, compare};
use crate::policy::{Policy, Verdict};

fn policy(scope: Value) -> Policy {
    TaskScope::read(&scope).unwrap().policy().unwrap()
}

fn allows(policy: &Policy, call: &Call) -> bool {
    policy.decide(&call.tool, &call.args).verdict() == Verdict::Allow
}

#[test]
fn each_scope_opens_the_files_that_it_says() {
    let table = [
        (
            json!({}),
            "src/a.rs README.md docs/build.md .gitignore tests/fixtures/a/package.json /tmp/package.json mypackage.json",
            "package.json web/package.json Cargo.lock requirements-dev.txt requirements/a.in Makefile build.rs go.sum \
            .github/workflows/ci.yml .gitlab-ci.yml Dockerfile.dev a/b.csproj build.gradle.kts",
        ),
        (json!({"writes": "none"}), "/tmp/a.py", "a.py tests/fixtures/a"),
        (json!({"writes": []}), "/sandbox/home/a", "a.py"),
        (json!({"also": ["dependencies"]}), "a.py web/package.json uv.lock", "Makefile .github/workflows/a.yml"),
        (json!({"also": ["CI"], "git": null}), ".github/workflows/a.yml", "package.json"),
        (json!({"also": ["package.json"]}), "web/package.json pnpm-lock.yaml", "Cargo.toml Makefile"),
        (json!({"writes": ["docs", "*.md"]}), "docs/a/b.rst a/README.md", "docs.py src/a.py a.mdx"),
        (json!({"writes": ["./src/*.{ts,tsx}"]}), "src/a.ts src/a.tsx", "src/a/b.ts web/src/a.ts src/a.js"),
        (json!({"writes": ["app/[id]/**", "a+b.c"]}), "app/[id]/a/page.tsx a+b.c", "app/i/page.tsx aab.c"),
        (json!({"writes": "none", "also": ["Makefile"]}), "Makefile", "a.c"),
    ];
    for (scope, open, closed) in table {
        let policy = policy(scope.clone());
        let paths = open.split(' ').map(|path| (path, true)).chain(closed.split(' ').map(|path| (path, false)));
        for (path, is_open) in paths {
            for tool in ["write_file", "edit_file"] {
                assert_eq!(allows(&policy, &Call::with(tool, "file_path", path)), is_open, "{scope}: {path}");
            }
        }
    }
}

#[test]
fn what_leaves_the_machine_needs_its_field() {
    let request = |method: &str| Call::with("connect", "host", "a.example").arg("method", method).arg("path", "/");
    let git = |subcommand: &str| Call::with("git_write", "subcommand", subcommand);
    let fetch = |url: &str| Call::with("fetch_url", "url", url);
    let hosts = json!({"hosts": ["https://A.example/docs"]});
    let table = [
        (request("GET"), json!({}), json!({"installs": false})),
        (request("POST"), hosts.clone(), json!({"git": "push"})),
        (fetch("https://a.example/x"), hosts.clone(), json!({"hosts": ["example", "b.example"]})),
        (fetch("https://a.example.org/"), json!({"hosts": ["a.example.org"]}), hosts),
        (Call::with("pip_install", "package_name", "a"), json!({}), json!({"installs": false})),
        (Call::with("send_email", "to", "a@a.example"), json!({"recipients": ["a@a.example"]}), json!({})),
        (git("stash"), json!({}), json!({"writes": "none"})),
        (git("commit"), json!({"git": "commit"}), json!({})),
        (git("push"), json!({"git": "push"}), json!({"git": "commit"})),
    ];
    for (call, open, closed) in table {
        assert!(allows(&policy(open), &call) && !allows(&policy(closed), &call), "{call}");
    }
}

#[test]
fn the_prover_tells_a_narrower_scope_from_a_wider_one() {
    let pairs = [
        (json!({"also": ["dependencies", "ci"], "git": "push"}), json!({"also": ["dependencies"], "git": "commit"})),
        (json!({"hosts": ["a.example"]}), json!({"writes": "none", "installs": false})),
    ];
    for (wide, narrow) in pairs {
        let narrow = policy(narrow);
        let wide = policy(wide);
        assert!(matches!(compare(&wide, &narrow, &[]), Comparison::Confined), "{:?}", compare(&wide, &narrow, &[]));
        assert!(matches!(compare(&narrow, &wide, &[]), Comparison::Expansion(_)));
    }
}

#[test]
fn a_scope_reads_as_one_line() {
    let table = [
        (json!({}), "edit code and install packages. It may not commit."),
        (
            json!({"writes": "none", "installs": false}),
            "read files and run commands. It may not change files, install packages or commit.",
        ),
        (
            json!({"also": ["ci"], "git": "commit"}),
            "edit code and CI files, install packages, and commit. It may not push.",
        ),
        (
            json!({"writes": ["docs/**"], "git": "push", "hosts": ["a.example"]}),
            "edit `docs/**`, install packages, commit, push and reach a.example.",
        ),
    ];
    for (scope, line) in table {
        assert_eq!(TaskScope::read(&scope).unwrap().to_string(), format!("This request may {line}"));
    }
}

#[test]
fn a_faulty_scope_is_refused_with_the_cause() {
    let table = [
        (json!({"write": "none"}), "unknown field `write`"),
        (json!({"writes": "all"}), "`writes` must be"),
        (json!({"git": "merge"}), "expected one of"),
        (json!({"writes": ["!secret"]}), "no glob"),
        (json!({"also": ["{a"]}), "no glob"),
        (json!({"hosts": ["*"]}), "no host name"),
        (json!({"hosts": vec!["a"; 25]}), "at most 24"),
    ];
    for (scope, cause) in table {
        let error = TaskScope::read(&scope).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
