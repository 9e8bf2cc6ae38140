//! Tests that need PostgreSQL and Redis, which run on the host.

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::assert_has;
use crate::support::*;

struct Server {
    process: Child,
    port: u16,
    _folder: tempfile::TempDir,
}

impl Server {
    /// Runs `line` in an empty folder with `$PORT` set. PostgreSQL refuses to run as root.
    fn start(line: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new("bash"));
        if rustix::process::geteuid().is_root() {
            const NOBODY: u32 = 65_534;
            std::os::unix::fs::chown(&folder, Some(NOBODY), None).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command.args(["-c", line]).env("PORT", port.to_string()).current_dir(&folder).stdout(Stdio::null());
        let server = Self { process: command.spawn().unwrap(), port, _folder: folder };
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process),
            rustix::process::Signal::INT,
        );
        drop(self.process.wait());
    }
}

#[test]
#[ignore = "run by scripts/projects"]
fn psql_and_redis_cli_reach_the_host_after_one_question_each() {
    let postgres = Server::start(
        "PATH=$(printf '%s:' /usr/lib/postgresql/*/bin)$PATH; initdb -N -A trust -U app data && exec postgres -D data -k '' -p $PORT",
    );
    let redis = Server::start("exec redis-server --bind 127.0.0.1 --port $PORT --save ''");
    let psql = format!("psql -h localhost -p {} -U app postgres -Atc", postgres.port);
    let redis_cli = format!("redis-cli -p {}", redis.port);
    let script =
        format!("set -e\n{psql} 'create table t as select 6 * 7'\n{psql} 'table t'\n{redis_cli} set answer 42\n");
    let world = World::new().file("test.sh", &script);
    world.person(&format!("until pg_isready -U app -d postgres -h localhost -p {}; do sleep 0.1; done", postgres.port));

    let ran = world.chat("go\ny\ny\n", [sh("sh test.sh"), done()]);
    assert_has!(ran.result(0), "42\nOK\n[exit status 0]");
    assert_eq!(ran.questions(), 2);
    assert_eq!(world.person(&format!("{psql} 'table t'; {redis_cli} get answer")), "42\n42\n");
}
