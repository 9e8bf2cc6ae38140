//! The agent works in a private copy, and nothing of the person's changes until they apply it.

mod apply;
mod attacks;
mod commits;
mod copy;
mod questions;
mod repl;
mod review;

use crate::support::*;

pub const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
pub const WORKFLOW: &str = ".github/workflows/ci.yml";

pub fn project() -> World {
    let world = World::new().file("a.txt", LINES).file("src/b.txt", "b\n").file(".gitignore", "node_modules\n.env\n");
    world.person("git init -q; git add .; git commit -qm first");
    world
}

/// Every path of the workspace, git's own included, with its mode, its time and its content.
pub fn picture(world: &World) -> String {
    world.person("find . -mindepth 1 -printf '%p %y %m %T@ %l\\n' | sort; find . -type f -exec sha256sum {} + | sort")
}

/// A draft that has run, and what came of it.
pub struct Drafted {
    pub id: String,
    pub ran: Ran,
}

impl World {
    pub fn draft(&self, steps: impl IntoIterator<Item = Step>) -> Drafted {
        self.draft_with(&Endpoint::script(steps.into_iter().chain([done()]).collect()))
    }

    pub fn draft_with(&self, endpoint: &Endpoint) -> Drafted {
        let ran = self.against(endpoint, &["run", "--draft", "--json", "Do the task"], "");
        let last = ran.json().pop().unwrap_or_default();
        Drafted { id: last["draft"].as_str().unwrap_or_else(|| panic!("no draft: {ran:?}")).to_owned(), ran }
    }

    pub fn drafts(&self) -> Vec<Value> {
        serde_json::from_str(&self.cli(&["drafts", "--json"]).stdout).unwrap()
    }

    pub fn review(&self, draft: &Drafted) -> Value {
        let ran = self.cli(&["drafts", "show", &draft.id, "--json"]);
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// `input` answers its question.
    pub fn apply(&self, draft: &Drafted, more: &[&str], input: &str) -> Ran {
        finish(self.progent(&["drafts", "apply", &draft.id]).args(more), input)
    }

    #[track_caller]
    pub fn apply_whole(&self, draft: &Drafted) -> Ran {
        let ran = self.apply(draft, &["--yes"], "");
        assert_eq!(ran.status, 0, "{ran:?}");
        ran
    }

    pub fn resume(&self, draft: &Drafted, input: &str, steps: impl IntoIterator<Item = Step>) -> Ran {
        self.against(&Endpoint::script(steps.into_iter().collect()), &["drafts", "resume", &draft.id], input)
    }
}

/// The paths of a review's changes that have this field set.
pub fn paths_with<'a>(review: &'a Value, field: &str) -> Vec<&'a str> {
    let changes = review["changes"].as_array().unwrap().iter();
    let having = changes.filter(|change| !change[field].is_null() && change[field] != false);
    having.map(|change| change["path"].as_str().unwrap()).collect()
}
