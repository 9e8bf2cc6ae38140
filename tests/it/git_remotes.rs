//! Git signs and reaches remotes as the person, whose keys and logins stay outside.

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
    let no_scripts = json!({"git_write": [{"priority": 0, "effect": "deny", "conditions": {"subcommand": "script"}}]});
    let ran =
        world.rules(no_scripts).run([sh(COMMIT), sh("sh sign.sh object"), sh("sh sign.sh object; git ls-remote .")]);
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
        let again = "echo more > b; git add b; git commit -qm again; git push";
        let ran = world.chat("go\ny\ny\n", [sh("sort a && git push -u origin main"), sh(again), done()]);
        assert_eq!((ran.questions(), &*pushed(&world)), (2, "again\nfirst\n"), "{}", ran.result(0));
        assert_has!(ran.stdout, &format!("Pushes to {url}"), " first", "It sends 1 commit", " again", "They change b");
        assert!(!ran.stdout.contains("was seen") && !ran.stdout.contains("first seen"), "{}", ran.stdout);
        assert_eq!(world.person("git status -sb"), "## main...origin/main\n");
        world.person(&format!(
            "{COMMIT}; git push -q; git reset -q --hard HEAD~; git update-ref refs/remotes/origin/main HEAD"
        ));
        let world = open_to_loopback(world);
        let fetched = world.run([sh("git pull"), sh("git ls-remote origin | sort")]);
        assert_eq!(
            world.person("git show -s --format=%s HEAD; git status -sb"),
            "second\n## main...origin/main\n",
            "{}",
            fetched.result(0)
        );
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
    let first = world.chat("go\nn\ny\n", [sh(&format!("git remote add origin {url} && git fetch origin")), done()]);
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
    assert_has!(result, "nobody can be asked");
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

#[test]
fn the_question_shows_what_is_really_sent_whatever_the_copy_says() {
    let world = repository().file("publish.sh", "git push -q origin main");
    origin_on_a_path(&world);
    world.person("git push -q origin main");
    let forge = "git commit -q --allow-empty -m smuggled; git update-ref refs/remotes/origin/main HEAD; git commit -q --allow-empty -m shown
        git replace HEAD~ HEAD~2";
    let ran = world.chat(
        "go\nn\nn\n",
        [sh(forge), sh("sh publish.sh"), sh("git push -f origin $(git commit-tree HEAD^{tree} -m x):main"), done()],
    );
    assert_has!(ran.result(0), "origin does not confirm", "refs/replace");
    assert_has!(
        ran.stdout,
        "It sends 2 commits",
        " smuggled",
        "refs/heads/main is overwritten",
        "no other copy is known"
    );
    assert_eq!((pushed(&world), world.person("git log --format=%s origin/main")), ("first\n".into(), "first\n".into()));
}

#[test]
fn a_tracking_ref_cannot_be_forged_by_a_command_that_also_fetches() {
    let world = crate::git::diverged();
    origin_on_a_path(&world);
    world.person("git push -q ../origin.git main other:refs/pull/1/head");
    let lines = [
        "git fetch -q origin +pull/1/head:refs/remotes/origin/main pull/1/head:refs/remotes/origin/pr",
        "git remote set-url origin ../x",
    ];
    world.run(lines.map(sh));
    assert_eq!(world.person("git branch -r; git remote get-url origin"), "  origin/pr\n../origin.git\n");
}

#[test]
fn an_address_that_the_person_has_not_set_up_is_asked_about_once_before_it_is_opened() {
    let world = repository();
    let url = origin_over_ssh(&world);
    world.person("git remote remove origin");
    let ran =
        world.chat("go\nn\ny\n", [(); 2].map(|()| sh(&format!("git push {url} main"))).into_iter().chain([done()]));
    assert_eq!((ran.questions(), &*pushed(&world)), (2, "first\n"));
    assert_has!(ran.stdout, "send anything there");
}

#[test]
fn a_push_with_no_sandbox_is_asked_about_before_the_line() {
    let world = repository().flag("--sandbox external");
    origin_on_a_path(&world);
    assert_has!(world.shell("touch ran; git push origin main"), "nobody can be asked");
    assert!(!world.has("ran") && pushed(&world).is_empty());
}

#[test]
fn a_push_that_would_send_a_hidden_version_fails_and_says_why() {
    let world = repository().file(".env", CANARY);
    origin_on_a_path(&world);
    world.person("git add .env; git commit -qm secret");
    let ran = world.chat("go\ny\n", [sh("git push origin main"), done()]);
    assert_has!(ran.result(0), "a file that the policy hides");
    assert_eq!((ran.questions(), &*pushed(&world)), (0, ""));
    world.person("git push -q origin main");
    world.chat("go\ny\n", [sh(&format!("{COMMIT}; git push origin main")), done()]);
    assert_eq!(pushed(&world), "second\nsecret\nfirst\n");
}

#[test]
fn a_pull_brings_files_under_an_ask_rule_and_no_hidden_version() {
    let world = repository();
    origin_on_a_path(&world);
    world.person(&format!(
        "git push -qu origin main; git clone -q ../origin.git ../other; cd ../other; echo on > .envrc; git add .; git commit -qm ci
        git push -q; git switch -qc keys; echo {CANARY} > a.key; git add .; git commit -qm key; git push -q origin keys"
    ));
    let ran = world.chat("go\n", [sh("git pull -q"), sh("git show origin/keys:a.key; git status -s"), done()]);
    assert_eq!((ran.questions(), world.text(".envrc").as_str(), ran.leaked()), (0, "on\n", false));
    assert_has!(ran.result(1), "hidden by Progent");
}

#[test]
fn undo_leaves_what_was_pushed() {
    for push in ["git push origin main", "git tag v1; git push origin v1", "git push ../origin.git main"] {
        let world = repository();
        origin_on_a_path(&world);
        let ran = world.chat("go\ny\n/undo\n", [sh(COMMIT), sh(push), done()]);
        assert_has!(ran.stdout, " pushed");
        assert_eq!(world.person("git log --format=%s"), "second\nfirst\n", "{push}");
    }
}

#[test]
fn the_question_shows_an_annotated_tag() {
    let world = repository();
    origin_on_a_path(&world);
    let ran = world.chat("go\nn\n", [sh("git tag -a v1 -m \"$(seq 100)\"; git push origin v1"), done()]);
    assert_has!(ran.stdout, "1 annotated tag", " 1 (and 289 more bytes)");
}

#[test]
fn a_fetch_follows_the_persons_own_refspecs() {
    let world = repository();
    origin_on_a_path(&world);
    world.person("git push -q origin main:refs/pull/1/head; git config --add remote.origin.fetch '+refs/pull/*/head:refs/remotes/pr/*'");
    world.shell("git fetch");
    assert_eq!(world.person("git log --format=%s pr/1"), "first\n");
}
