//! Git signs and reaches remotes as the person, whose keys and logins stay outside, and shares a line with other programs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Stdio;

use base64::Engine;

use crate::assert_has;
use crate::git::repository;
use crate::support::*;

const COMMIT: &str = "git commit --allow-empty -m second";

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

/// Gives each connection to a new port on loopback to `answer`.
fn serve(answer: impl Fn(TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(answer));
    port
}

pub fn sign_with_ssh(world: &World) {
    world.person(
        "ssh-keygen -qt ed25519 -N '' -f ~/signing; echo \"* $(cat ~/signing.pub)\" > ~/signers
        printf '[gpg]\nformat=ssh\n[gpg \"ssh\"]\nallowedSignersFile=~/signers\n[user]\nsigningKey=~/signing\n' >> ~/.gitconfig
        git config --global commit.gpgSign true; git config --global tag.gpgSign true",
    );
}

/// Makes `origin` a bare repository behind a real sshd, which finds programs in `../bin` too, and gives its address.
pub fn origin_over_ssh(world: &World) -> String {
    let (top, user) = (world.outside("").display().to_string(), world.person("id -un"));
    let config = format!(
        "HostKey {top}host\nAuthorizedKeysFile {top}login.pub\nStrictModes no\nUsePAM yes\nSetEnv PATH={top}bin:/usr/bin:/bin\n"
    );
    world.put("../sshd_config", &config);
    let config = world.outside("sshd_config");
    let port = serve(move |client| {
        let [input, output] = [client.try_clone().unwrap(), client].map(OwnedFd::from);
        let mut sshd = std::process::Command::new("/usr/sbin/sshd");
        let mut sshd = sshd.args(["-i", "-f"]).arg(&config).stdin(input).stdout(output).spawn().unwrap();
        std::thread::spawn(move || sshd.wait());
    });
    let url = format!("ssh://{}@127.0.0.1:{port}{top}origin.git", user.trim());
    world.person(&format!(
        "[ $(id -u) != 0 ] || mkdir -p /run/sshd; for key in host login; do ssh-keygen -qt ed25519 -N '' -f {top}$key; done
        echo \"[127.0.0.1]:{port} $(cat {top}host.pub)\" > ~/known; git init -q --bare {top}origin.git; git remote add origin {url}
        git config --global core.sshCommand 'ssh -F none -i {top}login -o IdentitiesOnly=yes -o UserKnownHostsFile={top}home/known'"
    ));
    url
}

/// Makes `origin` a repository behind `git http-backend`, which takes the canary as a password, over TLS.
/// If it is `open`, it needs neither.
fn origin_over_http(world: &World, open: bool) -> String {
    let top = world.outside("");
    let login = base64::engine::general_purpose::STANDARD.encode(format!("me:{CANARY}"));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    world.put("../home/authority", &made.cert.pem());
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring is the provider that the crate is built with")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = std::sync::Arc::new(tls.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
    let port = serve(move |client| {
        let secure = rustls::ServerConnection::new(tls.clone()).unwrap();
        let client: Box<dyn Duplex> =
            if open { Box::new(client) } else { Box::new(rustls::StreamOwned::new(secure, client)) };
        let mut reader = BufReader::new(client);
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            let mut pairs = head.iter().filter_map(|line| line.split_once(": "));
            pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
        };
        if !open && header("authorization") != format!("Basic {login}") {
            return drop(reader.get_mut().write_all(
                b"HTTP/1.1 401 No\r\nContent-Length: 0\r\nWWW-Authenticate: Basic\r\nConnection: close\r\n\r\n",
            ));
        }
        let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
        reader.read_exact(&mut body).unwrap();
        let words: Vec<&str> = head[0].split([' ', '?']).collect();
        let mut git = std::process::Command::new("git");
        git.arg("http-backend").env("GIT_PROJECT_ROOT", &top).env("GIT_HTTP_EXPORT_ALL", "1").env("REMOTE_USER", "me");
        git.envs([("REQUEST_METHOD", words[0]), ("PATH_INFO", words[1]), ("QUERY_STRING", words[2])]);
        let mut git = git
            .env("CONTENT_TYPE", header("content-type"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        git.stdin.take().unwrap().write_all(&body).unwrap();
        let reply = git.wait_with_output().unwrap().stdout;
        let length = reply.len() - reply.windows(4).position(|end| end == b"\r\n\r\n").unwrap() - 4;
        let status = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n");
        drop(reader.get_mut().write_all(&[status.as_bytes(), &reply].concat()));
    });
    let scheme = if open { "http" } else { "https" };
    let url = format!("{scheme}://127.0.0.1:{port}/origin.git");
    world.person(&format!(
        "git init -q --bare ../origin.git; git remote add origin {url}; echo {scheme}://me:{CANARY}@127.0.0.1:{port} > ~/.git-credentials
        git config --global credential.helper store; git config --global http.sslCAInfo ~/authority"
    ));
    url
}

fn origin_on_a_path(world: &World) -> String {
    world.person("git init -q --bare ../origin.git; git remote add origin ../origin.git");
    "../origin.git".to_owned()
}

fn pushed(world: &World) -> String {
    world.person("git -C ../origin.git log --all --format=%s")
}

fn open_to_loopback(world: World) -> World {
    world
        .rules(json!({"connect": [{"priority": 0, "effect": "allow", "conditions": {"host": {"const": "127.0.0.1"}}}]}))
}

#[test]
fn a_mixed_line_asks_nothing_and_only_its_own_git_commands_write() {
    let world = repository().file("tool.sh", "echo two > b; touch .git/planted; git tag sneaky; git status -s b");
    let result =
        world.shell("sh tool.sh && git add *.sh b && echo piped | GIT_AUTHOR_NAME=Other git commit -qF -; sh tool.sh");
    assert_has!(result, "?? b", "may not write git's own");
    assert_eq!(world.person("git log -1 --format='%an %s'; git tag; git status -s"), "Other piped\n");
    assert!(!world.has(".git/planted"));
    assert_has!(world.shell("GIT_EDITOR=true git commit --amend"), "exit status 0");
    assert_has!(world.shell("export GIT_INDEX_FILE=/tmp/x; git add a"), "the line sets GIT_INDEX_FILE");
}

#[test]
fn git_is_not_run_apart_in_a_repository_that_the_line_planted() {
    let plant = "git init -q sub; printf '#!/bin/sh\ntouch ../.git/planted' > sub/.git/hooks/pre-commit; chmod +x sub/.git/hooks/*";
    let world = repository().file("plant.sh", plant);
    assert_has!(world.shell(&format!("sh plant.sh; cd sub && {COMMIT}")), "the line has written");
    let away = "git init -q /tmp/r; ln -s /tmp/r away";
    assert_has!(
        world.file("plant.sh", away).shell(&format!("sh plant.sh; cd away && {COMMIT}")),
        "outside the workspace"
    );
}

#[test]
fn commits_and_tags_are_signed_with_an_ssh_key_or_not_made() {
    let world = repository();
    sign_with_ssh(&world);
    let ran = world.run([
        sh(COMMIT),
        sh("sort a && git tag -m one v1"),
        sh(&format!("cat {}", world.outside("home/signing").display())),
    ]);
    assert_has!(ran.result(2), "No such file");
    world.person("git verify-commit HEAD && git verify-tag v1 && rm ~/signing");
    assert_has!(world.shell("git commit --allow-empty -m third"), "signing failed");
    assert_eq!(world.person("git log -1 --format=%s"), "second\n");
}

#[test]
fn a_commit_is_signed_with_the_persons_gpg_key_and_no_other() {
    let world = repository();
    world.person(
        "for who in 'Tester <tester@example.com>' other@example.com; do gpg -q --batch --passphrase '' --quick-gen-key \"$who\" ed25519; done
        git config --global commit.gpgSign true",
    );
    let ran = world.run([sh(COMMIT), sh("git tag -u other@example.com -m one v1")]);
    assert_eq!(
        world.person("git log -1 --format='%G? %s'; git tag; gpgconf --kill all"),
        "G second\n",
        "{}",
        ran.result(0)
    );
    assert_has!(ran.result(1), "only the key");
}

#[test]
fn nothing_else_is_signed() {
    let sign = "cat \"$1\" | /sandbox/progent --broker-client sign-ssh | cat";
    let world = repository().file("sign.sh", sign).file(".git/hooks/pre-commit", "#!/bin/sh\nsh sign.sh a");
    world.person("chmod +x .git/hooks/pre-commit; git cat-file commit HEAD > object");
    sign_with_ssh(&world);
    let ran = world.run([sh(COMMIT), sh("sh sign.sh object; git add a"), sh("sh sign.sh object; git ls-remote .")]);
    assert_has!(ran.result(0), "only a commit or a tag");
    assert!(ran.results().iter().all(|result| !result.contains("SIGNATURE")), "{:#?}", ran.results());
}

#[test]
fn a_push_asks_once_and_a_pull_not_at_all_on_each_transport() {
    for origin in [origin_on_a_path, origin_over_ssh, |world: &World| origin_over_http(world, false)] {
        let world = repository();
        let url = origin(&world);
        assert_has!(world.chat("go\nn\n", [sh("git push origin main"), done()]).result(0), "the user said no");
        assert_eq!(pushed(&world), "");
        let ran = world.chat("go\ny\n", [sh("sort a && git push -u origin main"), done()]);
        assert_eq!((ran.questions(), &*pushed(&world)), (1, "first\n"), "{}", ran.result(0));
        assert_has!(ran.stdout, &format!("Pushes to {url}"), " first");
        world.person(&format!("{COMMIT}; git push -q; git reset -q --hard HEAD~"));
        let world = open_to_loopback(world);
        let fetched = world.run([sh("git pull"), sh("git ls-remote origin | sort")]);
        assert_eq!(world.person("git log -1 --format=%s"), "second\n", "{}", fetched.result(0));
        assert_has!(fetched.result(1), "refs/heads/main");
        assert!(!ran.leaked() && !fetched.leaked());
    }
}

#[test]
fn a_token_in_the_address_logs_in_and_a_branch_from_the_shell_takes_no_second_question() {
    let world = repository();
    let url = origin_over_http(&world, false).replace("//", &format!("//me:{CANARY}@"));
    world.person(&format!("git config --global --unset credential.helper; git remote set-url origin {url}"));
    let ran = world.chat("go\ny\n", [sh("git push origin \"$(git branch --show-current)\""), done()]);
    assert_eq!((ran.questions(), &*pushed(&world)), (1, "first\n"), "{}", ran.result(0));
    assert!(!ran.leaked() && !ran.stdout.contains(CANARY));
}

#[test]
fn an_address_that_a_command_added_is_not_configured_in_a_later_run_either() {
    let world = open_to_loopback(repository());
    let url = origin_over_http(&world, false);
    world.person("git push -q origin main; git remote remove origin");
    let first = world.chat("go\ny\nn\n", [sh(&format!("git remote add origin {url} && git fetch origin")), done()]);
    assert_has!(first.result(0), "the user said no");
    assert_has!(world.shell("git fetch origin"), "nobody can be asked");
    assert_has!(world.chat("go\ny\n", [sh("git fetch origin"), done()]).result(0), "[new branch]");
}

#[test]
fn an_older_policy_gains_no_remote_and_keeps_anonymous_http() {
    let older = json!({"run_command": {}, "git_write": {}, "connect": [{"effect": "allow", "conditions": {"host": {"const": "127.0.0.1"}}}]});
    for origin in [origin_on_a_path, origin_over_ssh, |world: &World| origin_over_http(world, false)] {
        let world = repository().policy(older.clone());
        origin(&world);
        assert_has!(world.shell("git fetch"), "\"git_remote\": [{");
    }
    let world = repository().policy(older);
    origin_over_http(&world, true);
    world.person("git push -q ../origin.git main");
    assert_has!(world.shell("git fetch"), "[new branch]");
}

#[test]
fn a_local_remotes_hooks_run_in_a_sandbox_and_it_can_be_cloned() {
    let world = repository();
    origin_on_a_path(&world);
    let hook = format!("#!/bin/sh\necho hook ran; touch {} hooks/planted", world.outside("sprung").display());
    world.put("../origin.git/hooks/post-receive", &hook);
    world.person("chmod +x ../origin.git/hooks/post-receive");
    assert_has!(world.chat("go\ny\n", [sh("git push origin main"), done()]).result(0), "hook ran");
    assert!(!world.has("../sprung") && !world.has("../origin.git/hooks/planted"));
    assert_has!(world.shell("git clone ../origin.git copy"), "clone it as file://");
    let cloned = world.shell(&format!("git clone file://{} copy", world.outside("origin.git").display()));
    assert!(world.has("copy/a"), "{cloned}");
}

#[test]
fn a_hook_gets_no_shell_no_option_and_no_push_from_ssh() {
    let tries = ["127.0.0.1 id", "-- -oProxyCommand=id \"git-upload-pack 'x'\"", "127.0.0.1 \"git-receive-pack 'x'\""];
    let hook = tries.map(|arguments| format!("$GIT_SSH_COMMAND {arguments}\n")).concat();
    let world = repository().file(".git/hooks/pre-commit", &format!("#!/bin/sh\n{hook}"));
    world.person("chmod +x .git/hooks/pre-commit");
    let result = world.shell(COMMIT);
    assert_eq!(result.matches("only git's own services").count(), 2, "{result}");
    assert_has!(result, "nothing is pushed");
}

#[test]
fn a_program_in_the_workspace_is_not_run_outside() {
    let world = open_to_loopback(repository());
    origin_over_ssh(&world);
    world.put("mine", &format!("#!/bin/sh\ntouch {}", world.outside("sprung").display()));
    world.person("chmod +x mine; git config core.sshCommand $PWD/mine");
    assert_has!(world.shell("git fetch"), "not run outside the sandbox");
    world.person("git config core.sshCommand ./mine");
    world.shell("git fetch");
    assert!(!world.has("../sprung"));
}
