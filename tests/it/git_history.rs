//! The warning about hidden files in git's history.

use crate::assert_has;
use crate::support::*;

const WARNING: &str = "git's history holds";

fn repository(then: &str) -> World {
    let world = World::new().file("README", "text\n");
    world.person(&format!("set -e; git init -q; save() {{ git add -A; git commit -qm m; }}; save; {then}"));
    world
}

fn doctor(world: &World) -> Ran {
    world.against(&Endpoint::script(vec![Step::call("ping", json!({})), done()]), &["doctor"], "")
}

#[test]
fn doctor_finds_hidden_files_wherever_the_history_has_them() {
    let world = repository(
        r"echo a >.env; cp README same.pem; touch .env.example; save; git rm -q .env same.pem; save
        git switch -qc side; touch branch.key $'new\nline\e[2J.key' $'\xff é.key'; save; git switch -q main
        git switch -qc other; touch other; save; git switch -q main; git merge -q --no-ff --no-commit other
        touch merge.key; save
        touch stash.key; git stash -qu; touch later; git stash -qu; touch untracked.key",
    );
    let ran = doctor(&world);
    assert_has!(ran.stdout, "holds 7 files", ".env, branch.key, merge.key", "same.pem, stash.key", " é.key");
    assert_has!(ran.stdout, r#""new\nline\u{1b}[2J.key""#, "Replace any secret");
    assert_eq!(ran.status, 0);

    let clean = doctor(&repository("touch .env.example; save; touch .env"));
    assert_has!(clean.stdout, "✓ git");
}

#[test]
fn in_a_subfolder_paths_are_judged_as_the_policy_knows_them() {
    let rule = json!({"priority": 0, "effect": "deny", "conditions": {"file_path": {"pattern": "^private/"}}});
    let world = repository("mkdir -p app/private private; touch app/private/a private/b .env; save");
    let ran = doctor(&world.rules(json!({"read_file": [rule]})).flag("--workspace app"));
    assert_has!(ran.stdout, "holds 2 files that the policy hides: ../.env, private/a.");
}

#[test]
fn the_search_starts_no_program_that_the_repository_names() {
    let world = repository(
        r#"echo a >.env; echo '* diff=x filter=x' >.gitattributes; save
        signed=$(git cat-file commit HEAD | sed '/^committer/a gpgsig -----BEGIN PGP SIGNATURE-----\n \n -----END PGP SIGNATURE-----')
        git update-ref HEAD $(echo "$signed" | git hash-object -wt commit --stdin)
        printf '#!/bin/sh\ntouch %s/ran\n' "$PWD" >spy; chmod +x spy; git config log.showSignature true
        for key in core.fsmonitor core.pager diff.external diff.x.textconv filter.x.clean gpg.program; do
            git config $key "$PWD/spy"
        done"#,
    );
    assert_has!(doctor(&world).stdout, WARNING);
    assert!(!world.has("ran"));
}

#[test]
fn a_history_that_cannot_be_read_does_not_pass_for_clean() {
    let world = repository("rm -f .git/objects/$(git rev-parse 'HEAD^{tree}' | sed 's|..|&/|')");
    assert_has!(doctor(&world).stdout, "! git", "not fully searched");
}
