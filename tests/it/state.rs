//! `progent state`, and what `--prune` does and does not remove.

use std::path::PathBuf;

use crate::assert_has;
use crate::support::pty::Pty;
use crate::support::*;

/// A world that has worked in the workspace `app`, and that workspace's folder of state.
fn used() -> (World, PathBuf) {
    let build = "echo new > a; mkdir -p ~/cache/ro; echo x > ~/cache/ro/x; chmod 500 ~/cache/ro; cat a ~/cache/ro/x";
    let world = World::new().file("app/a", "old").file("app/build.sh", build).flag("-w app");
    assert_has!(world.run([sh("sh build.sh")]).result(0), "new\nx");
    let folder = world.state().join("workspaces").read_dir().unwrap().next().unwrap().unwrap().path();
    (world, folder)
}

fn prune(world: &World) -> String {
    let ran = world.cli(&["state", "--prune"]);
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.stdout
}

#[test]
fn only_a_workspace_that_is_gone_loses_its_checkpoints_and_home() {
    let (world, folder) = used();
    let has = || ["checkpoints", "home", "conversations"].map(|part| !files_in(&folder.join(part)).is_empty());
    assert_has!(prune(&world), "Freed 0 B");
    world.person(&format!("rm -r app; echo kept > mine; ln -s $PWD {}/home/link", folder.display()));
    assert_has!(world.cli(&["state"]).stdout, "/app (no longer exists)", "private home", "audit.jsonl");
    assert_eq!(has(), [true; 3]);
    assert_has!(prune(&world), "/app: removed checkpoints", "removed the private home");
    assert_eq!((has(), world.has("mine")), ([false, false, true], true));
}

#[test]
fn an_unrecorded_workspace_is_found_in_the_audit_log_or_else_kept() {
    let (world, folder) = used();
    let state = world.state().display().to_string();
    world.person(&format!("rm -r app {}/workspace.json; mv {state}/audit.jsonl .", folder.display()));
    assert_has!(prune(&world), "unknown workspace", "Freed 0 B");
    world.person(&format!("mv audit.jsonl {state}"));
    assert_has!(prune(&world), "/app: removed the private home");
}

#[test]
fn a_workspace_on_a_disk_that_is_not_mounted_is_kept() {
    let (world, folder) = used();
    world.person("rm -r app");
    let record = json!({"version": 1, "items": [{"workspace": world.path("app"), "mount": world.path("")}]});
    std::fs::write(folder.join("workspace.json"), record.to_string()).unwrap();
    assert!(prune(&world).trim() == "Freed 0 B." && folder.join("home").exists());
}

#[test]
fn nothing_is_taken_from_a_running_progent() {
    let ((world, folder), endpoint) = (used(), Endpoint::script(Vec::new()));
    let repl = Pty::spawn(world.agent(&endpoint, &[]));
    repl.wait_for("/help");
    world.person("rm -r app");
    assert_has!(prune(&world), "a running Progent uses it");
    assert!(folder.join("home").exists());
}

#[test]
fn expired_checkpoints_go_and_old_moved_files_only_when_asked() {
    let (world, folder) = used();
    let aged = "touch -d '40 days ago' moved/old checkpoints/conversations/*";
    world.person(&format!(
        "cd {}; mkdir -p moved/{{old,new}}; echo x | tee moved/{{old,new}}/x; {aged}",
        folder.display()
    ));
    assert_has!(prune(&world), "removed expired checkpoints", "add --moved");
    assert_eq!(
        [files_in(&folder.join("checkpoints/conversations")).len(), files_in(&folder.join("moved")).len()],
        [0, 2]
    );
    world.cli(&["state", "--prune", "--moved"]);
    assert_eq!(files_in(&folder.join("moved")), [folder.join("moved/new/x")]);
}
