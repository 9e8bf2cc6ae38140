//! Follows `docs/tutorial.md` as a reader would, with scripted models, so that the page stays true.
//!
//! A `sh` block is run and must succeed. A block with a `title` is saved as that file. A `console` block holds commands
//! after `$ `, each with its exact output, in which a line `…` stands for any lines. What follows one of Progent's
//! prompts in that output is typed. The page's id of a draft stands for the real one.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::support::*;

const PROMPTS: [&str; 2] = ["> ", "Allow? [y/n] "];
const DRAFT: &str = "3f9c1a7e";

/// Both models' replies to the page's requests, in the page's order.
fn models() -> Endpoint {
    let acting = [
        read("greet.sh"),
        edit("greet.sh", "Helo", "Hello"),
        sh("sh greet.sh"),
        Step::text("I fixed the typo, and the script now prints the right greeting."),
        sh("rm -r notes"),
        Step::text("I left the folder as it is."),
        write("notes/plan.txt", "Greet in French.\n"),
        write("TODO.txt", "Greet in French.\n"),
        Step::text("I saved the note, but the policy does not let me write TODO.txt."),
        sh("rm -r notes"),
        Step::text("The folder is gone."),
        sh("echo '# An idea' > README.md; rm -r notes"),
        Step::text("The idea is in README.md, and the notes are gone."),
    ];
    let acting = Mutex::new(acting.into_iter());
    Endpoint::with(move |request| match offered(request)[..] {
        ["set_policy"] => Step::call("set_policy", json!({"scope": {}})),
        ["decide_update"] => Step::call("decide_update", json!({"update": false})),
        _ => acting.lock().unwrap().next().unwrap_or_else(|| Step::status(400, "the script has ended")),
    })
}

/// The reader's shell, which keeps its folder from one command to the next.
struct Shell<'a> {
    world: &'a World,
    folder: PathBuf,
    /// The id of the reader's draft.
    draft: String,
}

impl Shell<'_> {
    /// Runs `script` up to its first failure. Both output streams are in `stdout`, as on a terminal.
    fn run(&mut self, script: &str, typed: &str) -> Ran {
        let script = format!("exec 2>&1; trap 'printf %s \"$PWD\" > ~/folder' EXIT\n{script}");
        let ran = finish(self.world.program("bash").args(["-ec", &script]).current_dir(&self.folder), typed);
        self.folder = self.world.text("../home/folder").into();
        ran
    }

    /// Runs the command on the first line of `transcript`, and compares its output with the other lines.
    fn replay(&mut self, transcript: &str) {
        let (command, shown) = transcript.split_once('\n').unwrap_or((transcript, ""));
        let typed = shown.lines().filter_map(|line| PROMPTS.iter().find_map(|prompt| line.strip_prefix(prompt)));
        let typed = String::from_iter(typed.map(|line| format!("{line}\n")));
        let printed = self.run(&command.replace(DRAFT, &self.draft), &typed).stdout;
        if let Some(rest) = printed.strip_prefix("Working in draft ") {
            self.draft = rest[..DRAFT.len()].to_owned();
        }
        let printed = printed.replace(&self.draft, DRAFT);
        assert!(
            matches(&shown.lines().collect::<Vec<_>>(), &printed.lines().collect::<Vec<_>>()),
            "`{command}` printed:\n{printed}\nbut the tutorial shows:\n{shown}"
        );
    }
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["…", rest @ ..] => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        [line, rest @ ..] => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}

#[test]
fn the_tutorial_has_the_output_and_effects_that_it_shows() {
    let page = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/tutorial.md")).unwrap();
    let endpoint = models();
    let programs = Path::new(env!("CARGO_BIN_EXE_progent")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let world = World::new().var("PROGENT_API_BASE", &endpoint.url()).var("PATH", &path);
    let mut shell = Shell { world: &world, folder: world.path(""), draft: DRAFT.to_owned() };

    for block in page.split("\n```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => {
                let ran = shell.run(script, "");
                assert_eq!(ran.status, 0, "{script}\n{}", ran.stdout);
            }
            ("console", text) => format!("\n{text}").split("\n$ ").skip(1).for_each(|part| shell.replay(part)),
            (label, text) => {
                let name = label.split('"').nth(1).unwrap_or_else(|| panic!("a `{label}` block would go untested"));
                std::fs::write(shell.folder.join(name), format!("{text}\n")).unwrap();
            }
        }
    }

    assert_eq!(world.text("tutorial/project/greet.sh"), "echo \"Hello, world\"\n");
    assert_eq!(world.text("tutorial/project/README.md"), "# An idea\n");
    finish(&mut world.progent(&["-w", "tutorial/project", "--continue"]), "/undo\n");
    assert_eq!(world.text("tutorial/project/notes/idea.txt"), "An idea\n");
    assert_eq!(world.text("tutorial/project/notes/plan.txt"), "Greet in French.\n");
    assert!(!world.has("tutorial/project/TODO.txt"));
    let results: Vec<_> = endpoint.requests().iter().flat_map(|request| said(request, "tool")).collect();
    assert!(results.iter().any(|result| result.contains("I still need them")), "{results:?}");
}
