//! A conversation of 1,000 calls with an endpoint that fails at random.

use std::sync::{Arc, Mutex};

use crate::conversations::stored;
use crate::support::endpoint::chunk;
use crate::support::*;

const CALLS: usize = 1000;
const CONFIG: &str = "llm: {stall_timeout: 1, retries: 8, context_size: 8000}\nagent: {max_steps: 2000}";
/// They come at random times but in turn, so that each is sure to come.
const FAULTS: [&str; 9] =
    ["429", "500", "error in a 200", "error in a stream", "cut", "unfinished", "malformed", "overflow", "stall"];

/// Each call leaves a mark that a second run would double.
fn call(number: usize) -> (&'static str, Value) {
    match number % 50 {
        0 => ("run_command", json!({"command": format!("echo {number} >> ledger")})),
        _ if number % 5 == 1 => {
            ("send_email", json!({"to": "a@example.com", "subject": "-", "body": format!("#{number}#")}))
        }
        _ => ("edit_file", json!({"file_path": "edited", "old_string": "end", "new_string": format!("{number}\nend")})),
    }
}

/// Goes on from the count in its last reply, as the request has it: a reply that was dropped is sent again.
fn next_step(request: &Value, random: &mut fastrand::Rng, faults: &mut usize) -> Step {
    let made = said(request, "assistant").iter().rev().find_map(|text| text.parse().ok()).unwrap_or(0);
    let end = CALLS.min(made + random.usize(1..=4));
    let good = match offered(request)[..] {
        [] => Step::text("Work is under way."),
        _ if said(request, "assistant").is_empty() => read("edited"),
        _ if made == CALLS => done(),
        _ => Step::calls((made..end).map(call)).saying(&end.to_string()),
    };
    if random.u8(..14) > 0 {
        return good;
    }
    *faults += 1;
    // A failed reply holds whole calls where it can, and none of them may run.
    let (name, arguments) = call(made);
    let whole = chunk(json!({"tool_calls": [{"id": "x", "function": {"name": name, "arguments": arguments}}]}), None);
    let error = json!({"error": {"code": 502, "message": "try again"}});
    match FAULTS[*faults % FAULTS.len()] {
        "429" => Step::status(429, error).header("retry-after", "0"),
        "500" => Step::status(500, "<h1>Oops</h1>"),
        "error in a 200" => Step::status(200, error),
        "error in a stream" => Step::chunks([whole, error]),
        "cut" => good.cut(),
        "unfinished" => Step::raw([endpoint::event(whole)]),
        "malformed" => {
            Step::raw_call(name, arguments.to_string().trim_end_matches(['"', '}'])).saying(&made.to_string())
        }
        "overflow" => Step::status(400, json!({"error": {"code": "context_length_exceeded", "message": "too long"}})),
        _ => good.stall(),
    }
}

#[test]
fn a_thousand_calls_each_run_once_whatever_the_endpoint_does() {
    let world = World::new().config(CONFIG).rules(json!({"send_email": [[0, 0, {}]]})).file("edited", "end");
    let state = Arc::new(Mutex::new((fastrand::Rng::with_seed(1), 0)));
    let shared = state.clone();
    let endpoint = Endpoint::with(move |request| {
        let (random, faults) = &mut *shared.lock().unwrap();
        next_step(request, random, faults)
    });
    let ran = world.against(&endpoint, &["run", "Count"], "");
    assert_eq!((ran.status, ran.stdout.trim()), (0, "All done."), "{}", ran.stderr);
    let faults = state.lock().unwrap().1;
    println!("{} requests, {faults} faults", ran.requests.len());
    assert!(faults >= 2 * FAULTS.len());

    let numbers = |text: String| text.lines().filter_map(|line| line.parse().ok()).collect::<Vec<usize>>();
    let mails = files_in(&world.state().join("outbox")).into_iter().map(|path| std::fs::read_to_string(path).unwrap());
    let mut mailed = numbers(mails.collect::<String>().replace('#', "\n"));
    mailed.sort_unstable();
    let marks = [numbers(world.text("ledger")), mailed, numbers(world.text("edited"))];
    for (tool, marks) in ["run_command", "send_email", "edit_file"].into_iter().zip(marks) {
        assert_eq!(marks, (0..CALLS).filter(|number| call(*number).0 == tool).collect::<Vec<_>>(), "{tool}");
    }

    // Replaying every trim and summary gives just what the model saw last.
    let resumed = world.against(&Endpoint::script(vec![done()]), &["run", "Go on", "--continue"], "");
    assert_eq!((resumed.status, stored(&world).len()), (0, 1), "{}", resumed.stderr);
    let [last, first] = [ran.requests.last(), resumed.requests.first()].map(|it| it.unwrap()["messages"].clone());
    let added = [json!({"role": "assistant", "content": "All done."}), json!({"role": "user", "content": "Go on"})];
    assert_eq!(first.as_array().unwrap()[1..], [&last.as_array().unwrap()[1..], &added].concat());
}
