//! A draft's files are merged with the person's, judged, and brought in as one change that can be undone.

use super::*;
use crate::assert_has;

#[test]
fn every_kind_of_change_arrives_and_undo_takes_it_back() {
    let world = project().file("was-folder/inner", "inner\n").file("was-file", "file\n");
    world.person("git add .; git commit -qm more");
    let look =
        "find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort; cat a.txt; git status -s; git log --format=%s";
    let before = world.person(look);
    let line = "echo x >>a.txt; chmod +x a.txt; mv src lib; ln -s lib link; rm -r was-*; mkdir was-file empty; \
                echo x | tee was-folder was-file/inner $'odd\\xff\\nname'; git add -A; git commit -qm drafted";
    let draft = world.draft([sh(line)]);
    let twin = project().file("was-folder/inner", "inner\n").file("was-file", "file\n");
    twin.person(&format!("git add .; git commit -qm more; {line}"));
    let look = format!("{{ {look}; }} | cat -v");

    world.apply_whole(&draft);
    assert_eq!((world.person(&look), world.drafts().len()), (twin.person(&look), 0));
    let ran = world.against(&Endpoint::script(vec![done()]), &["--continue"], "/undo\nwhat now?\n");
    assert_eq!(world.person(&look), before, "{ran:?}");
    assert_has!(said(&ran.requests[0], "user").concat(), "Do the task");
}

#[test]
fn it_merges_with_what_the_person_has_done_since() {
    let world = project();
    let draft = world.draft([edit("a.txt", "2", "two"), write("same", "same\n")]);
    world.person("sed -i s/8/eight/ a.txt; chmod +x a.txt; echo same >same; echo mine >src/b.txt");
    world.apply_whole(&draft);
    assert_eq!(world.text("a.txt"), LINES.replace('2', "two").replace('8', "eight"));
    assert_eq!(world.person("test -x a.txt; cat src/b.txt"), "mine\n");

    world.against(&Endpoint::script(Vec::new()), &["--continue"], "/undo\n");
    assert_eq!((world.text("a.txt"), world.has("same")), (LINES.replace('8', "eight"), true));
}

#[test]
fn with_a_conflict_nothing_changes_and_the_files_are_named() {
    let cases = [
        ("sed -i s/5/draft/ a.txt", "sed -i s/5/mine/ a.txt", "a.txt"),
        ("rm a.txt", "echo mine >>a.txt", "a.txt"),
        ("echo draft >>a.txt", "rm a.txt", "a.txt"),
        ("echo draft >new", "echo mine >new", "new"),
        ("printf 'a\\0' >>a.txt", "sed -i s/1/mine/ a.txt", "a.txt"),
        ("echo draft >src/new", "rm -r src; mkdir ../elsewhere; ln -s ../elsewhere src", "src/new"),
        ("rm -r src; echo draft >src", "echo mine >src/new", "src"),
    ];
    for (drafts, persons, path) in cases {
        let world = project();
        let draft = world.draft([sh(&format!("{drafts}; echo x >other; git add other; git commit -qm other"))]);
        world.person(persons);
        let before = picture(&world);
        let ran = world.apply(&draft, &["--yes"], "");
        assert_has!(ran.stdout, &format!("conflict  {path}:"), "resume");
        assert_eq!((ran.status, picture(&world), world.drafts().len()), (1, before, 1), "{drafts}");
    }
}

#[test]
fn resuming_brings_the_persons_side_in_for_the_agent_to_resolve() {
    let world = project();
    let draft = world.draft([edit("a.txt", "5", "draft")]);
    world.person("sed -i s/5/mine/ a.txt");
    let ran = world.resume(&draft, "y\nlook\n", [sh("cat a.txt"), done()]);
    assert_has!(ran.results().concat(), "<<<<<<< ours\ndraft\n", "=======\nmine\n>>>>>>> theirs");
    let unresolved = world.apply(&draft, &[], "");
    assert_has!(unresolved.stdout, "still holds the markers");
    assert_eq!((unresolved.status, world.text("a.txt")), (1, LINES.replace('5', "mine")));

    let both = LINES.replace('5', "mine and draft");
    world.resume(&draft, "resolve it\n", [sh(&format!("printf '{both}' >a.txt")), done()]);
    world.apply_whole(&draft);
    assert_eq!(world.text("a.txt"), both);
}

#[test]
fn without_a_yes_the_marked_changes_stay_in_the_draft() {
    for answer in ["", "n\n"] {
        let world = project();
        let draft = world.draft([write(WORKFLOW, "on: push\n"), edit("a.txt", "5", "five")]);
        let ran = world.apply(&draft, &[], answer);
        assert_eq!((ran.status, world.has(".github"), world.text("a.txt")), (1, false, LINES.replace('5', "five")));
        assert_eq!(world.drafts()[0]["files"], json!([WORKFLOW]));

        // What has arrived is the person's now, and a second apply does not bring it again.
        world.put("a.txt", "mine\n");
        let ran = world.apply(&draft, &[], "y\n");
        assert_has!(ran.stdout, "runs later, outside the sandbox", "+on: push");
        assert_eq!((ran.status, world.has(WORKFLOW), world.text("a.txt").as_str()), (0, true, "mine\n"));
    }
}

#[test]
fn named_paths_arrive_alone() {
    let world = project();
    let draft = world.draft([sh("echo x | tee -a a.txt src/b.txt src/c.txt")]);
    let wrong = world.apply(&draft, &["nowhere"], "");
    assert_has!(wrong.stderr, "changes nothing at `nowhere`");
    assert_eq!(world.apply(&draft, &["./src/"], "").status, 1);
    assert_eq!(world.person("git status -s"), " M src/b.txt\n?? src/c.txt\n");
    assert_eq!(world.drafts()[0]["files"], json!(["a.txt"]));
}

#[test]
fn changes_are_judged_by_the_policy_as_it_now_stands() {
    let rule = |path: &str, fallback: &str| json!({"priority": 0, "effect": "deny", "fallback": fallback, "conditions": {"file_path": {"const": path}}});
    let world = project();
    let draft = world.draft([sh("echo x | tee -a a.txt src/b.txt .envrc")]);
    let allow = json!({"priority": 0, "effect": "allow", "conditions": {"file_path": {"const": ".envrc"}}});
    let world = world.rules(json!({"write_file": [rule("a.txt", "error"), rule("src/b.txt", "ask"), allow]}));
    assert_eq!(world.apply(&draft, &[], "").status, 1);
    assert_eq!(world.person("git status -s"), "?? .envrc\n");
    assert_eq!(world.apply(&draft, &["--yes"], "").status, 1);
    assert_eq!(world.person("git status -s"), " M src/b.txt\n?? .envrc\n");
}

#[test]
fn build_output_is_never_applied_and_a_changed_manifest_says_to_install_again() {
    let world = project().file("package.json", "{}\n").file("node_modules/m/index.js", "mine\n");
    let line = "echo '{ }' >package.json; mkdir node_modules/new; echo x | tee node_modules/{m,new}/index.js";
    let draft =
        world.draft([sh(line), write("node_modules/written.js", "x"), sh("python3 -m venv --without-pip .venv")]);
    assert_eq!(world.review(&draft)["files"], json!(["package.json"]));
    assert_has!(world.apply_whole(&draft).stdout, "install again", "never applied: .venv/, node_modules/");
    assert_eq!(world.person("cat package.json node_modules/m/*; ls node_modules"), "{ }\nmine\nm\n");
    assert!(!world.has(".venv"));
}

#[test]
fn a_draft_cannot_hide_a_change_by_calling_its_folder_build_output() {
    let world = project();
    let tag = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >src/CACHEDIR.TAG; echo src >>.gitignore";
    let draft = world.draft([sh(tag), sh("echo x >>src/b.txt")]);
    assert_has!(world.review(&draft)["files"].to_string(), "src/b.txt");
}

#[test]
fn a_file_that_has_become_hidden_is_neither_shown_nor_replaced() {
    let world = project();
    let draft = world.draft([write("settings.ini", "a = 1\n")]);
    let hide = json!([{"priority": 0, "effect": "deny", "conditions": {"file_path": {"const": "settings.ini"}}}]);
    let world = world.rules(json!({"read_file": hide})).file("settings.ini", CANARY);
    assert!(!world.review(&draft).to_string().contains(CANARY));
    assert!(files_in(&world.state()).iter().all(|path| std::fs::read(path).unwrap() != CANARY.as_bytes()));
    assert_eq!((world.apply(&draft, &["--yes"], "").status, world.text("settings.ini").as_str()), (1, CANARY));
}

#[test]
fn drafts_and_conversations_follow_a_renamed_folder() {
    let world = project();
    world.run([edit("a.txt", "1", "one")]);
    let draft = world.draft([sh("echo x >>src/b.txt; git commit -qam drafted")]);
    std::fs::rename(world.path(""), world.outside("renamed")).unwrap();
    std::fs::create_dir(world.path("")).unwrap();
    let ran = world.against(&Endpoint::script(vec![done()]), &["-w", "../renamed", "--continue"], "on\n");
    assert_has!(said(&ran.requests[0], "user").concat(), "Do the task");
    assert_eq!(world.apply(&draft, &["-w", "../renamed"], "").status, 0);
    assert_eq!(world.person("cd ../renamed; git status -s; git log -1 --format=%s"), "drafted\n");
    // The new folder at the old path is another workspace.
    assert_has!(
        world.against(&Endpoint::script(Vec::new()), &["run", "--continue", "on"], "").stderr,
        "no conversation"
    );
}

#[test]
fn both_versions_of_a_binary_file_are_there_to_resolve_it() {
    let world = project();
    let draft = world.draft([sh("printf 'draft\\0' >src/b.txt")]);
    world.person("printf 'mine\\0' >src/b.txt");
    world.resume(&draft, "y\nresolve\n", [sh("cat src/b.txt.ours >>src/b.txt"), done()]);
    world.apply_whole(&draft);
    assert_eq!((world.text("src/b.txt").as_str(), world.has("src/b.txt.ours")), ("mine\0draft\0", false));
}

#[test]
fn a_line_that_only_looks_like_a_conflict_is_applied() {
    let world = project();
    world.apply_whole(&world.draft([edit("a.txt", "5", "<<<<<<< ours")]));
}
