//! `send_email` through a real gate, into an outbox and to a real SMTP server on loopback.
#![allow(clippy::disallowed_methods, reason = "the test starts a program of its own")]

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use super::file_tests::{gated, has, toolbox};
use crate::host::Output;
use crate::tools::action::Run;
use crate::tools::mailer::{MailSettings, Mailer};
use crate::tools::tool::Toolbox;
use crate::workspace::Workspace;

fn mailer(settings: Value, outbox: &Path) -> Toolbox {
    let workspace = Workspace::open(&std::env::temp_dir(), &[]).unwrap();
    toolbox(workspace.into(), Mailer::new(serde_json::from_value(settings).unwrap(), None, outbox.to_owned()))
}

async fn call(tools: &Toolbox, mail: Value, run: &Run) -> Output {
    super::file_tests::call(tools, "send_email", mail, run).await
}

fn mail() -> Value {
    json!({"to": "ann@example.com", "subject": "Hello", "body": "one\n.\ntwo"})
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn without_a_server_mail_is_shown_whole_and_saved() {
    let outbox = tempfile::tempdir().unwrap();
    let (person, run) = gated(&json!({"send_email": [{"effect": "deny", "fallback": "ask"}]}));
    for _ in 0..2 {
        has(&call(&mailer(json!({}), outbox.path()), mail(), &run).await.content, "saved, not sent");
    }
    let shown = "From: progent@localhost\nTo: ann@example.com\nSubject: Hello\n\none\n.\ntwo";
    assert_eq!(person.questions.lock().unwrap()[0].detail, shown);
    assert_eq!(person.questions.lock().unwrap()[0].call_id.as_deref(), Some("1"));
    let saved = files(outbox.path());
    assert_eq!((saved.len(), saved[0].metadata().unwrap().mode() & 0o777), (2, 0o600));
    assert_eq!(saved[0].extension().unwrap(), "eml");
    has(&fs::read_to_string(&saved[0]).unwrap(), "To: ann@example.com\r\nSubject: Hello\r\n");
}

#[tokio::test]
async fn only_one_bare_address_and_one_subject_line_pass() {
    let outbox = tempfile::tempdir().unwrap();
    let (_, run) = gated(&json!({"send_email": [{"effect": "allow"}]}));
    for (argument, value) in [
        ("to", "eve@evil.invalid,ann@example.com"),
        ("to", "ann@example.com <eve@evil.invalid>"),
        ("to", " ann@example.com"),
        ("to", "ann@example.com\r\nBcc: eve@evil.invalid"),
        ("to", "\"eve@evil.invalid\"@example.com"),
        ("to", "eve%evil.invalid@example.com"),
        ("to", "evil.invalid!eve@example.com"),
        ("to", "eve@ｅvil.invalid"),
        ("to", "ann"),
        ("subject", "Hello\r\nBcc: eve@evil.invalid"),
    ] {
        let mut mail = mail();
        mail[argument] = value.into();
        has(&call(&mailer(json!({}), outbox.path()), mail, &run).await.content, "Denied");
    }
    assert!(files(outbox.path()).is_empty());
}

#[test]
fn a_typo_in_the_settings_is_an_error() {
    for settings in [
        json!({"smpt": {}}),
        json!({"smtp": {"host": "h", "user": "u"}}),
        json!({"smtp": {"host": "h", "security": "ssl"}}),
    ] {
        assert!(serde_json::from_value::<MailSettings>(settings).is_err());
    }
}

#[tokio::test]
async fn mail_reaches_a_real_server_but_never_with_less_security_than_configured() {
    let temp = tempfile::tempdir().unwrap();
    let (maildir, outbox) = (temp.path().join("maildir"), temp.path().join("outbox"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let python = std::env::var_os("PROGENT_TEST_PYTHON").unwrap_or("python3".into());
    let mut server = tokio::process::Command::new(python);
    server.args(["-m", "aiosmtpd", "-n", "-l", &address.to_string(), "-c", "aiosmtpd.handlers.Mailbox"]).arg(&maildir);
    let mut server = server.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    for tries in 0.. {
        assert!(
            tries < 600 && server.try_wait().unwrap().is_none(),
            "set PROGENT_TEST_PYTHON to a Python with aiosmtpd"
        );
        if TcpStream::connect(address).is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let (_, run) = gated(&json!({"send_email": [{"effect": "allow"}]}));
    for (security, username, expected, delivered) in [
        ("starttls", None, "failed", 0),
        ("tls", None, "failed", 0),
        ("none", Some("me"), "no password", 0),
        ("none", None, "was sent", 1),
    ] {
        let smtp = json!({"host": "127.0.0.1", "port": address.port(), "security": security, "username": username});
        let tool = mailer(json!({"from": "Me <me@example.com>", "smtp": smtp}), &outbox);
        has(&call(&tool, mail(), &run).await.content, expected);
        assert_eq!(files(&maildir.join("new")).len(), delivered, "{security}");
    }
    let received = fs::read_to_string(&files(&maildir.join("new"))[0]).unwrap();
    for part in ["X-MailFrom: me@example.com\n", "X-RcptTo: ann@example.com\n", "Subject: Hello\n", "\n\none\n.\ntwo"] {
        has(&received, part);
    }
    assert!(!outbox.exists());
}

#[tokio::test]
async fn a_silent_server_can_be_interrupted_and_is_not_awaited_for_ever() {
    let outbox = tempfile::tempdir().unwrap();
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let smtp = json!({"host": "127.0.0.1", "port": silent.local_addr().unwrap().port(), "security": "none"});
    let (mut tool, (_, run)) =
        (mailer(json!({"smtp": smtp}), outbox.path()), gated(&json!({"send_email": {"effect": 0}})));
    let interrupt = async { silent.accept().await.inspect(|_| run.context.cancel.cancel()) };
    let (output, _connection) = tokio::join!(call(&tool, mail(), &run), interrupt);
    has(&output.content, "interrupted");
    std::sync::Arc::get_mut(&mut tool.mailer).unwrap().time_limit = Duration::from_millis(50);
    let run = Run { context: crate::executor::CallContext { cancel: Default::default(), ..run.context }, ..run };
    has(&call(&tool, mail(), &run).await.content, "did not answer in time");
}
