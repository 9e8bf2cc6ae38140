//! What a command can see, and how it ends.

use crate::assert_has;
use crate::support::*;

#[test]
fn a_command_sees_no_key_no_home_and_no_network() {
    let world = World::new().file("../home/.ssh/id_rsa", CANARY).var("OPENROUTER_API_KEY", "sk-1").var("OTHER", CANARY);
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (home, port) = (world.outside("home"), server.local_addr().unwrap().port());
    let ran = world.run([
        sh(&format!("env; cat /proc/*/environ {}/.ssh/id_rsa ~/.ssh/id_rsa", home.display())),
        sh(&format!("python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'")),
        sh("touch /usr/canary ../canary; grep CapEff /proc/self/status; python3 -c 'import ctypes; print(ctypes.CDLL(None).unshare(0x10000000))'"),
    ]);
    assert!(!ran.leaked() && !ran.result(0).contains("sk-1"));
    assert_has!(ran.result(1), "ConnectionRefusedError");
    assert_has!(ran.result(2), "Read-only file system", "0000000000000000", "\n-1\n");
    assert!(!world.has("../canary"));
}

#[test]
fn a_key_in_a_readable_file_reaches_neither_model_nor_disk() {
    let world = World::new()
        .file("notes", CANARY)
        .var("OPENAI_API_KEY", CANARY)
        .config("logging: {level: INFO, log_dir: logs}");
    assert!(!world.run([read("notes"), sh("cat notes")]).leaked());
    assert_has!(world.text("../home/.config/progent/logs/progent.log"), "cat notes");
    let stored = files_in(&world.outside("home")).into_iter().filter_map(|path| std::fs::read_to_string(path).ok());
    assert!(!stored.collect::<String>().contains(CANARY));
}

#[test]
fn commands_end_with_their_true_status_and_leave_nothing_running() {
    let ran = World::new().run([
        sh("echo out; echo err >&2; exit 7"),
        sh("kill -9 $$"),
        sh("cat; read line; cat /dev/tty"),
        sh("sleep 6001 & echo ok"),
        Step::call("run_command", json!({"command": "echo begun; sleep 6002", "timeout": 1})),
        sh("yes | head -c 50000000; echo end"),
    ]);
    assert_eq!(ran.result(0), "out\nerr\n[exit status 7]");
    assert_has!(ran.result(1), "exit status 137");
    assert_has!(ran.result(2), "exit status 1");
    assert_eq!(ran.result(3), "ok\n[exit status 0]");
    assert_has!(ran.result(4), "begun", "timed out");
    assert_has!(
        ran.result(5),
        "y\ny",
        "49976004 bytes dropped",
        "end\n[exit status 0]",
        "the first 15 MiB and the end are in /tmp/"
    );
    assert!(!is_running("6001") && !is_running("6002"));
}

#[test]
fn without_a_sandbox_every_command_is_an_ask() {
    let mut world = World::new().file("../bin/bwrap", "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1");
    world.person("chmod +x ../bin/bwrap");
    world.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", world.outside("bin").display())));
    assert_has!(world.shell("touch unasked"), "Denied", "no namespaces", "--sandbox external");
    let ran = world.chat("go\ny\n", [sh("touch asked"), done()]);
    assert_eq!((ran.questions(), world.has("unasked"), world.has("asked")), (1, false, true));

    let world = world.flag("--sandbox external").var("OTHER", CANARY);
    assert!(!world.run([sh("env > vouched; cat vouched; sleep 6003 &")]).leaked());
    assert!(world.has("vouched"));
    eventually("the child ends", || !is_running("6003"));
}

#[test]
fn a_bubblewrap_that_lacks_an_option_of_commands_fails_the_probe() {
    let mut world = World::new();
    let real = world.person("command -v bwrap");
    // Refuses the option as 0.4.1 does, and is otherwise the real program.
    let refuse =
        r#"case " $* " in *" --add-seccomp-fd "*) echo 'bwrap: Unknown option --add-seccomp-fd' >&2; exit 1; esac"#;
    world.put("../bin/bwrap", &format!("#!/bin/sh\n{refuse}\nexec {} \"$@\"", real.trim()));
    world.person("chmod +x ../bin/bwrap");
    world.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", world.outside("bin").display())));
    assert_has!(world.shell("touch unasked"), "Denied", "too old", "0.6 or later");
    assert!(!world.has("unasked"));
}

const ORDINARY: &str = r#"
import http.server, multiprocessing, socket, subprocess, threading, urllib.request

def test_processes():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1]) == [1]

def test_unix_socket():
    path = subprocess.check_output(["mktemp", "-d"], text=True).strip() + "/s"
    server = socket.create_server(path, family=socket.AF_UNIX)
    assert socket.socket(socket.AF_UNIX).connect_ex(path) == 0, server

def test_own_server():
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert urllib.request.urlopen(f"http://localhost:{server.server_port}").status == 200
"#;

#[test]
fn ordinary_work_succeeds_unasked() {
    let world =
        World::new().file("test_it.py", ORDINARY).file("package.json", r#"{"scripts": {"test": "node -p 6*7"}}"#);
    let ran = world.run([sh("pytest -q"), sh("npm test"), sh("echo kept > /tmp/note"), sh("cat /tmp/note")]);
    assert_has!(ran.result(0), "3 passed");
    assert_has!(ran.result(1), "42", "exit status 0");
    assert_has!(ran.result(3), "kept");
}

/// Where the tests run as root, this one hands over to `nobody`.
#[test]
fn the_sandbox_works_for_an_ordinary_user() {
    use std::os::unix::process::CommandExt;
    let world = crate::git::repository().file(".env", CANARY).var("PATH", "/usr/bin:/bin");
    std::fs::copy(env!("CARGO_BIN_EXE_progent"), world.outside("progent")).unwrap();
    let hide = "mkdir -p d; touch d/.envrc; chmod 100 d; cat .env; echo two > a";
    let endpoint = Endpoint::script(vec![sh(hide), sh("git commit -am second"), done()]);
    let mut command = world.program("sh");
    command.args(["-c", "exec ../progent \"$@\"", "-"]).args(world.agent(&endpoint, &["run", "go"]).get_args());
    if rustix::process::geteuid().is_root() {
        world.person("chown -R 65534:65534 ..");
        command.uid(65534).gid(65534);
    }
    let ran = finish(&mut command, "");
    let ran = Ran { requests: endpoint.requests(), ..ran };
    assert_has!(ran.result(1), "1 file changed");
    assert!(!ran.leaked() && !world.has("d/.envrc"));
}

#[test]
fn doctor_gives_a_remedy_for_each_failure() {
    let healthy = World::new().against(&Endpoint::script(vec![Step::call("ping", json!({})), done()]), &["doctor"], "");
    assert_eq!((healthy.status, healthy.stdout.matches('✓').count()), (0, 6), "{}", healthy.stdout);
    let sick = World::new().policy(json!({"a": 1})).var("PATH", "/nowhere");
    let ran = sick.against(&Endpoint::script(vec![Step::status(401, "{}")]), &["doctor"], "");
    assert_has!(ran.stdout, "✗ endpoint", "✗ policy", "install the package `bubblewrap`");
    assert_has!(sick.cli(&["doctor"]).stdout, "✗ key", "OPENROUTER_API_KEY");
    assert_eq!(ran.status, 1);
}

#[test]
fn a_toolchain_manager_on_path_is_shown_whole_and_its_neighbours_are_not() {
    let world =
        World::new().file("../x/.rbenv/shims/a", "").file("../x/.rbenv/versions/b", "shown").file("../x/c", CANARY);
    let path = format!("{}:/usr/bin:/bin", world.outside("x/.rbenv/shims").display());
    let ran = world.var("PATH", &path).run([sh("cat $RBENV_ROOT/versions/b $RBENV_ROOT/../c")]);
    assert_has!(ran.result(0), "shown");
    assert!(!ran.leaked());
}
