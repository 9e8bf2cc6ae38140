//! One headless turn from start to exit on each wire, beside Codex if `CODEX` names it.

use crate::instant::Model;
use crate::support::hosted::{Mock, Service};
use crate::support::{Step, done, json};
use crate::{Cost, cost, project};

const RUNS: usize = 15;
const WIRES: [(&str, Service); 3] =
    [("chat", Service::OpenRouter), ("responses", Service::OpenAi), ("messages", Service::Anthropic)];

pub fn main() {
    let [_, ours, _] = WIRES.map(|(api, service)| on_wire(api, service));
    let Ok(codex) = std::env::var("CODEX") else { return };
    let (world, model) = (project(100), Model::start(|_| None));
    let config = format!(
        "model = 'local'\nmodel_provider = 'local'\ncheck_for_update_on_startup = false\n[analytics]\nenabled = false\n\
        [model_providers.local]\nname = 'local'\nbase_url = '{}'\nwire_api = 'responses'\n",
        model.url
    );
    world.put("../home/.codex/config.toml", &config);
    let theirs =
        Cost::of(&world, &codex, RUNS, || ["exec", "-s", "workspace-write", "Say hello"].map(String::from).into());
    println!("  Codex: {theirs}, {:.0} times as long", theirs.time.as_secs_f64() / ours.time.as_secs_f64());
}

/// The times include the mock's own work of checking each request.
fn on_wire(api: &str, service: Service) -> Cost {
    let mock = Mock::start(service, |request| match request.tools()[..] {
        ["set_policy"] => Step::call("set_policy", json!({"policy": {}})),
        _ => done(),
    });
    let (mut world, url) = (project(100), mock.url());
    mock.serve(&mut world);
    let run = |flags: &[&str]| {
        cost(&world, RUNS, || ["run", "Say hello"].iter().chain(flags).map(|word| word.to_string()).collect())
    };
    let [ours, plain] = ["on", "off"].map(|flag| run(&["--api", api, "--api-base", &url, "--task-policy", flag]));
    let hosted = run(&[]);
    assert_eq!(mock.rejected(), [""; 0]);
    println!("  Progent, {api}: {ours}; with no task policy {plain}; over TLS with one trusted root {hosted}");
    ours
}
