//! Starting, showing and applying a draft of a project whose `node_modules` is six times its sources.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::instant::Model;
use crate::support::{World, finish, json};
use crate::{median, project};

const RUNS: usize = 5;
const AT_ONCE: usize = 8;
const CHANGE: &str = "f=src/0/0/0.rs; echo >>$f; git commit -qm more $f";

/// The times of one draft, and of one plain copy.
struct Round {
    plain_copy: Duration,
    first_request: Duration,
    /// Until the copy is whole, and the program has ended.
    start: Duration,
    show: Duration,
    apply: Duration,
}

pub fn main() {
    for sources in [50, 5000] {
        let world = with_packages(sources);
        // The first start of a workspace examines each file for credentials.
        let first = round(&world);
        let rounds = Vec::from_iter((0..RUNS).map(|_| round(&world)));
        let time = |part: fn(&Round) -> Duration| median(rounds.iter().map(part).collect());
        let ratio = time(|it| it.start).as_secs_f64() / time(|it| it.plain_copy).as_secs_f64();
        println!("  {sources} source files and {} in node_modules", sources * 6);
        println!("    cp -a: {:.0?}", time(|it| it.plain_copy));
        println!("    start: {:.0?}, ratio {ratio:.2}; the first time {:.0?}", time(|it| it.start), first.start);
        println!("    the model is asked after {:.0?}", time(|it| it.first_request));
        println!("    show: {:.0?}, apply: {:.0?}", time(|it| it.show), time(|it| it.apply));
        let began = Instant::now();
        std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(|| draft(&world, None)))));
        println!("    {AT_ONCE} starts at once: {:.1?}", began.elapsed());
    }
}

fn with_packages(sources: usize) -> World {
    let world = project(sources).file("package.json", "{}\n").file(".gitignore", "node_modules\n.env\n");
    for number in 0..sources * 6 {
        world.put(&format!("node_modules/{}/lib{}/{number}.js", number / 40, number / 10), &"// text\n".repeat(200));
    }
    world.person("git add .; git commit -qm all; git gc -q");
    world
}

/// Gives the id of a new draft, and when its model was first asked.
fn draft(world: &World, command: Option<&'static str>) -> (String, Instant) {
    let asked = Arc::new(OnceLock::new());
    let noted = asked.clone();
    let model = Model::start(move |number| {
        noted.get_or_init(Instant::now);
        command.filter(|_| number == 0).map(|line| ("run_command", json!({"command": line})))
    });
    let args = ["run", "--draft", "--json", "Do the task", "--task-policy", "off", "--api-base", &model.url];
    let ran = finish(&mut world.progent(&args), "");
    assert_eq!(ran.status, 0, "{ran:?}");
    (ran.json().pop().unwrap()["draft"].as_str().unwrap().to_owned(), *asked.get().unwrap())
}

fn round(world: &World) -> Round {
    // Each starts with nothing left for the disk to write.
    let timed = |work: &dyn Fn()| {
        world.person("sync");
        crate::timed(1, work)
    };
    let succeeds = |args: &[&str]| assert_eq!(world.cli(args).status, 0, "{args:?}");
    let plain_copy = timed(&|| drop(world.person("cp -a --reflink=auto . $(mktemp -d)")));
    world.person("sync");
    let began = Instant::now();
    let (_, asked) = draft(world, None);
    let start = began.elapsed();

    let (id, _) = draft(world, Some(CHANGE));
    let show = timed(&|| succeeds(&["drafts", "show", &id]));
    let apply = timed(&|| succeeds(&["drafts", "apply", &id]));
    // The copy is deleted in the background.
    crate::support::eventually("the copy is gone", || {
        world.person("find ../home -maxdepth 8 -name '*.removed' -prune").is_empty()
    });
    Round { plain_copy, first_request: asked - began, start, show, apply }
}
