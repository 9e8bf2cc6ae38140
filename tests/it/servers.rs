//! Ports both ways: a command's server on the host's loopback, and the host's servers by plain TCP.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::assert_has;
use crate::support::web::Web;
use crate::support::*;

/// Echoes one connection, closes its port, and stays.
const ECHO: &str = "import socket, sys, time
host, port = sys.argv[1], int(sys.argv[2])
with socket.create_server((host, port), family=socket.AF_INET6 if ':' in host else socket.AF_INET) as server:
    print('up', flush=True)
    client = server.accept()[0]
    while data := client.recv(99):
        client.sendall(data)
time.sleep(600)
";

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn get(host: &str, port: u16) -> String {
    format!("curl -sS --noproxy '*' {host}:{port}/page")
}

fn with_host_server() -> (World, Web) {
    let world = World::new().file("../web/page", "from the host").file("page", "from inside");
    let web = Web::serve(world.outside("web"));
    (world, web)
}

#[test]
fn a_port_is_published_while_its_server_listens_and_moves_if_it_is_taken() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().port();
    for (host, port) in [("127.0.0.1", free_port()), ("::1", free_port()), ("0.0.0.0", taken)] {
        let endpoint = Endpoint::with(move |request| {
            let results = said(request, "tool").join("\n");
            let Some((_, rest)) = results.split_once("http://127.0.0.1:") else {
                let start = json!({"command": format!("python3 echo.py {host} {port}"), "background": true});
                return match results.is_empty() {
                    true => Step::call("run_command", start),
                    false if results.len() < 2000 => Step::call("command_output", json!({"id": "1"})),
                    false => Step::text(results),
                };
            };
            let published: u16 = rest.split(',').next().unwrap().parse().unwrap();
            let (mut client, mut echo) = (TcpStream::connect(("127.0.0.1", published)).unwrap(), [0; 4]);
            client.write_all(b"ping").unwrap();
            client.read_exact(&mut echo).unwrap();
            drop(client);
            eventually("the port is withdrawn", || TcpListener::bind(("127.0.0.1", published)).is_ok());
            Step::text(format!("{} moved={}", echo.escape_ascii(), published != port))
        });
        let world = World::new().rules(json!({"listen": [[0, 0, {"port": {"const": port}}]]}));
        let ran = world.file("echo.py", ECHO).against(&endpoint, &[], "go\n");
        assert_has!(ran.stdout, &format!("ping moved={}", port == taken), &format!("port {port} is published"));
        assert_eq!((ran.questions(), ran.results().concat().contains("is taken")), (0, port == taken));
    }
}

#[test]
fn a_refused_listen_stops_only_the_publishing_and_shows_the_rule() {
    let (world, port) = (World::new().policy(json!({"run_command": [{"effect": "allow"}]})), free_port());
    let start = json!({"command": format!("python3 -m http.server {port}"), "background": true});
    let endpoint = Endpoint::with(move |request| match said(request, "tool").len() {
        0 => Step::call("run_command", start.clone()),
        1 => sh(&format!("curl -sI --noproxy '*' --retry 20 --retry-delay 1 --retry-connrefused 127.0.0.1:{port}")),
        2 => Step::call("command_output", json!({"id": "1"})),
        _ => Step::text(format!("free={}", TcpListener::bind(("127.0.0.1", port)).is_ok())),
    });
    let ran = world.against(&endpoint, &["run", "go"], "");
    assert_has!(ran.results().concat(), "200 OK", "only inside the sandbox", "needs \"listen\"");
    assert_has!(ran.stdout, "free=true");
}

#[test]
fn the_first_plain_connection_waits_for_the_answer_and_a_refusal_is_explained() {
    let (world, web) = with_host_server();
    let twice = || sh(&format!("{0}; {0}", get("localhost", web.port)));
    let ran = world.chat("go\nn\ny\n", [twice(), twice(), done()]);
    assert_has!(ran.result(0), &format!("Denied: connect 127.0.0.1:{}", web.port), "the user said no");
    assert_has!(ran.result(1), "from the hostfrom the host");
    assert_eq!((ran.questions(), web.requests().len()), (2, 2));
}

#[test]
fn a_rule_opens_its_port_alone_under_either_name() {
    for host in ["localhost", "127.0.0.1"] {
        let ((world, web), (_other_world, other)) = (with_host_server(), with_host_server());
        let conditions = json!({"host": {"const": host}, "port": {"const": web.port}});
        let world = world.rules(json!({"connect": [{"priority": 0, "effect": "allow", "conditions": conditions}]}));
        let blocking = format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{} && echo connected'", web.port);
        world.put("both.sh", &[get("localhost", web.port), blocking, get("127.0.0.1", other.port)].join("\n"));
        assert_has!(world.shell("sh both.sh"), "from the hostconnected", "Denied: connect");
        assert_eq!(other.requests().len(), 0);
    }
}

#[test]
fn a_commands_own_server_comes_first_and_polling_for_it_asks_nothing() {
    let (world, web) = with_host_server();
    let poll = |port| {
        format!(
            "import socket, threading
def serve():
    socket.create_server(('127.0.0.1', {port})).accept()[0].sendall(b'from inside')
threading.Timer(0.2, serve).start()
while (client := socket.socket()).connect_ex(('127.0.0.1', {port})):
    client.close()
print(client.recv(99))"
        )
    };
    let world = world.file("free.py", &poll(free_port())).file("shared.py", &poll(web.port));
    let ran = world.chat("go\n", [sh("python3 free.py"), sh("python3 shared.py"), done()]);
    (0..2).for_each(|index| assert_has!(ran.result(index), "from inside"));
    assert_eq!((ran.questions(), web.requests().len()), (0, 0));
}

#[test]
fn a_published_port_passes_only_http_unasked() {
    let server = "import socket, sys
server = socket.create_server(('127.0.0.1', int(sys.argv[1])))
print('up', flush=True)
while client := server.accept()[0]:
    open('got', 'ab').write(client.recv(99))
    client.close()";
    for (answer, passes) in [("n", false), ("y", true)] {
        let port = free_port();
        let endpoint = Endpoint::with(move |request| {
            if said(request, "tool").is_empty() {
                return Step::call(
                    "run_command",
                    json!({"command": format!("python3 db.py {port}"), "background": true}),
                );
            }
            for start in
                ["GET / HTTP/1.1\r\n\r\n".to_owned(), format!("\0\0\0\x20{CANARY}"), "AUTH again\r\n".to_owned()]
            {
                let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
                client.write_all(start.as_bytes()).unwrap();
                drop(client.read(&mut [0]));
            }
            done()
        });
        let world = World::new().file("db.py", server);
        let ran = world.against(&endpoint, &[], &format!("go\n{answer}\n"));
        let got = world.text("got");
        assert_eq!(
            (ran.questions(), got.starts_with("GET /"), got.contains(CANARY), got.contains("AUTH")),
            (1, true, passes, passes)
        );
    }
}
