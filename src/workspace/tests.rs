//! Paths, protected files and hard links, on real files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::*;

/// A workspace `ws` with `outside` next to it.
fn fixture() -> (tempfile::TempDir, PathBuf, Workspace) {
    let temp = tempfile::tempdir().unwrap();
    let top = temp.path().canonicalize().unwrap();
    for file in ["ws/p", "ws/sub/deep/q", "ws/real.json", "ws/conf/.env", "outside/secret", "outside/state/log"] {
        fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
        fs::write(top.join(file), file).unwrap();
    }
    for (link, target) in [
        ("ws/to-p", "p"),
        ("ws/deep", "sub/deep"),
        ("ws/dangling", "sub/new"),
        ("ws/dangling-out", "../outside/new"),
        ("ws/out", "../outside"),
        ("ws/loop", "loop"),
        ("ws/policy.json", "hop"),
        ("ws/hop", "real.json"),
        ("ws/conf-link", "conf"),
        ("alias", "ws"),
    ] {
        symlink(target, top.join(link)).unwrap();
    }
    let protected = ["alias/policy.json", "ws/conf-link/.env", "ws/later", "outside/state"].map(|own| top.join(own));
    let workspace = Workspace::open(&top.join("alias"), &protected).unwrap();
    (temp, top, workspace)
}

#[test]
fn paths_resolve_to_what_they_really_name() {
    let (_temp, top, workspace) = fixture();
    let top = top.to_str().unwrap();
    for (given, expected) in [
        ("./p", "p"),
        ("sub/../p", "p"),
        ("sub//deep/./q", "sub/deep/q"),
        ("TOP/ws/p", "p"),
        ("TOP/alias/p", "p"),
        ("../ws/p", "p"),
        ("to-p", "p"),
        ("sub/..", "."),
        ("deep/../x", "sub/x"),
        ("dangling", "sub/new"),
        ("not/yet", "not/yet"),
        ("not/../to-p", "p"),
        ("conf-link/other", "conf/other"),
        ("later-on", "later-on"),
        ("..", "outside TOP"),
        ("../ws2/p", "outside TOP/ws2/p"),
        ("out/secret", "outside TOP/outside/secret"),
        ("not/../out/secret", "outside TOP/outside/secret"),
        ("dangling-out", "outside TOP/outside/new"),
        ("/proc/self/rootTOP/ws/p", "outside /proc/self/rootTOP/ws/p"),
        ("policy.json", "protected"),
        ("real.json", "protected"),
        ("conf/.env", "protected"),
        ("later/x", "protected"),
        ("loop", "invalid"),
        ("a\0b", "invalid"),
        ("", "invalid"),
    ] {
        let found = match workspace.resolve(Path::new(&given.replace("TOP", top))) {
            Ok(path) => path.to_string(),
            Err(PathError::Outside(path)) => format!("outside {}", path.display()),
            Err(PathError::Protected(_)) => "protected".to_owned(),
            Err(PathError::Invalid(_)) => "invalid".to_owned(),
        };
        assert_eq!(found, expected.replace("TOP", top), "{given}");
    }
}

#[test]
fn a_protected_link_is_protected_with_its_chain_and_wherever_it_points_later() {
    let (_temp, top, workspace) = fixture();
    let expected = ["outside/state", "ws/conf/.env", "ws/hop", "ws/later", "ws/policy.json", "ws/real.json"];
    assert_eq!(workspace.protected(), expected.map(|own| top.join(own)));
    fs::remove_file(top.join("ws/hop")).unwrap();
    symlink("p", top.join("ws/hop")).unwrap();
    assert!(matches!(workspace.resolve(Path::new("policy.json")), Err(PathError::Protected(_))));
}

#[test]
fn hard_links_are_found_even_where_walks_do_not_go() {
    let (_temp, top, workspace) = fixture();
    let path = |name: &str| workspace.resolve(Path::new(name)).unwrap();
    assert_eq!(Links::new(&workspace).target(path("p")).other_names, []);
    fs::create_dir(top.join("ws/.git")).unwrap();
    fs::write(top.join("ws/.gitignore"), "sub\n").unwrap();
    for name in ["ws/sub/twin", "ws/.git/twin", "outside/twin"] {
        fs::hard_link(top.join("ws/p"), top.join(name)).unwrap();
    }
    assert_eq!(Links::new(&workspace).target(path("p")).other_names, [path(".git/twin"), path("sub/twin")]);
    fs::hard_link(top.join("outside/state/log"), top.join("ws/log")).unwrap();
    let links = Links::new(&workspace);
    assert_eq!(["p", "log"].map(|name| links.target(path(name)).protected), [false, true]);
}

#[test]
fn a_write_that_loses_a_race_leaves_nothing_behind() {
    let (_temp, top, workspace) = fixture();
    let target = Links::new(&workspace).target(workspace.resolve(Path::new("sub/deep/q")).unwrap());
    for old in [None, Some(&b"what it held before"[..])] {
        assert!(matches!(workspace.write(&target, old, b"new", "draft"), Err(FileError::Stale)));
        assert_eq!(fs::read_to_string(top.join("ws/sub/deep/q")).unwrap(), "ws/sub/deep/q");
        assert_eq!(fs::read_dir(top.join("ws/sub/deep")).unwrap().count(), 1);
    }
}
