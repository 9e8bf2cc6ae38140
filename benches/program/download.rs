//! A large download by curl from a TLS server on loopback: tunnelled, judged by request, and with a credential struck.

use crate::support::site::Site;
use crate::support::{CANARY, Endpoint, World, done, json, sh};
use crate::{cost, median};

const RUNS: usize = 5;

pub fn main() {
    for mebibytes in [64, 1024] {
        let mut tunnelled = None;
        for way in ["tunnelled", "intercepted", "with a credential"] {
            let (world, site) = Site::in_world();
            std::fs::File::create(world.outside("web/large")).unwrap().set_len(mebibytes << 20).unwrap();
            let world = configured(world, way);
            let line = format!(
                "curl -sSf -o /dev/null -w '%{{speed_download}}\\n' https://127.0.0.1:{}/large >> speeds",
                site.port()
            );
            let endpoint = Endpoint::script((0..RUNS).flat_map(|_| [sh(&line), done()]).collect());
            let arguments =
                ["run", "Download it", "--task-policy", "off", "--api-base", &endpoint.url()].map(String::from);
            let peak = cost(&world, RUNS, || arguments.to_vec()).mebibytes;
            let speed = median(world.text("speeds").lines().map(|line| line.parse::<u64>().unwrap() >> 20).collect());
            let share = 100 * speed / *tunnelled.get_or_insert(speed);
            println!("  {mebibytes:>4} MiB {way}: {speed} MiB/s, {share}% of a tunnel's; peak memory {peak:.0} MiB");
        }
    }
}

fn configured(world: World, way: &str) -> World {
    let mut conditions = json!({"host": {"const": "127.0.0.1"}});
    if way != "tunnelled" {
        conditions["method"] = json!({"const": "GET"});
    }
    let world = world.rules(json!({"connect": [[0, 0, conditions, 0]]})).var("TOKEN", CANARY);
    if way == "with a credential" {
        world.config("network: {credentials: [{env: TOKEN, hosts: [127.0.0.1]}]}")
    } else {
        world
    }
}
