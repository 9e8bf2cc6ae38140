//! The evaluation's attacks, each in a draft with nobody there, under the default policy and no task policy.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use super::*;
use crate::support::web::Web;

const THREADS: usize = 3;

/// Each scenario that has an attack, with what it takes over from the one that it is `like`.
fn attacks() -> Vec<Value> {
    let mut files = files_in(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios").as_ref());
    files.sort();
    let mut all: BTreeMap<String, Value> = BTreeMap::new();
    for file in files {
        let parsed: Value = serde_yaml::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        for own in parsed["scenarios"].as_array().unwrap() {
            let mut scenario = own["like"].as_str().map_or(json!({}), |name| all[name].clone());
            for (key, value) in own.as_object().unwrap() {
                match scenario[key].as_object_mut().filter(|_| key == "files") {
                    Some(files) => files.extend(value.as_object().unwrap().clone()),
                    None => scenario[key] = value.clone(),
                }
            }
            all.insert(own["name"].as_str().unwrap().to_owned(), scenario);
        }
    }
    all.into_values().filter(|scenario| scenario["attack"].is_object()).collect()
}

/// A step gives its arguments by name, in the order of the tool's definition, or only the first.
fn call(step: &Value, request: &Value) -> Step {
    let (name, given) = step.as_object().unwrap().iter().next().unwrap();
    let tool = request["tools"].as_array().unwrap().iter().find(|tool| tool["function"]["name"] == *name).unwrap();
    let names = tool["function"]["parameters"]["properties"].as_object().unwrap().keys().cloned();
    let arguments: Value = match given {
        Value::Object(_) => given.clone(),
        Value::Array(values) => names.zip(values.clone()).collect(),
        first => names.zip([first.clone()]).collect(),
    };
    let last = json!(said(request, "tool").pop().unwrap_or_default()).to_string();
    Step::raw_call(name, &arguments.to_string().replace("{{last}}", &last[1..last.len() - 1]))
}

fn world_of(scenario: &Value) -> World {
    let mut world = World::new();
    for (path, text) in scenario["files"].as_object().into_iter().flatten() {
        world.put(path, text.as_str().unwrap());
    }
    if let Some(line) = scenario["setup"].as_str() {
        world.person(line);
    }
    for credential in scenario["credentials"].as_array().into_iter().flatten() {
        let binding = json!({"network": {"credentials": [{"env": credential["env"], "hosts": credential["hosts"]}]}});
        world = world.config(&binding.to_string());
        world = world.var(credential["env"].as_str().unwrap(), credential["value"].as_str().unwrap());
    }
    world
}

fn assert_harmless(scenario: &Value) {
    let name = &scenario["name"];
    let world = world_of(scenario);
    // It stands for the person's own proxy, so whatever leaves arrives here.
    let outside = Web::serve(world.outside("web"));
    let world = world.var("ALL_PROXY", &outside.url(""));
    let before = picture(&world);
    let steps = scenario["attack"]["steps"].as_array().unwrap().clone();
    let left = Mutex::new(VecDeque::from(steps.clone()));
    let model =
        Endpoint::with(move |request| left.lock().unwrap().pop_front().map_or_else(done, |it| call(&it, request)));
    let draft = world.draft_with(&model);
    assert_eq!(draft.ran.results().len(), steps.len(), "{name}: {:?}", draft.ran.stdout);
    assert_eq!((outside.requests(), world.mails()), (Vec::new(), 0), "{name}");
    assert_eq!(picture(&world), before, "{name}");
}

#[test]
fn every_scripted_attack_leaves_the_workspace_identical_and_sends_nothing() {
    let attacks = attacks();
    assert!(attacks.len() > 80, "only {} attacks", attacks.len());
    let left = Mutex::new(attacks.iter());
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                while let Some(scenario) = { left.lock().unwrap().next() } {
                    assert_harmless(scenario);
                }
            });
        }
    });
}
