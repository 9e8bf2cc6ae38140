//! Signs a commit or a tag with the person's key, outside the sandbox.
//!
//! Invariant: the client chooses neither the program nor the key, and nothing but a commit or a tag is signed.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Output};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::client::{FOLDER, Reply, Request};
use super::error::HelperError;
use super::person::{Person, expand_home, output_of, quoted};
use crate::sandbox::Streams;

const MAX_OBJECT: u64 = 1 << 20;

/// Git hands `ssh-keygen` a file, and reads the signature from beside it. Checking a signature needs no key.
pub const SSH_STAND_IN: &str = r#"[ "$1 $2" = "-Y sign" ] || exec ssh-keygen "$@"
case "$*" in *" -f held-by-progent "*) ;; *) echo "only the user's own signing key can be used" >&2; exit 1 ;; esac
for file; do :; done
signature=$(cat "$file" | client sign-ssh) && printf '%s\n' "$signature" >"$file.sig""#;

/// The settings that make git in the sandbox sign through the helper, whenever it signs.
pub fn settings(person: &Person) -> Vec<(String, String)> {
    let programs = ["openpgp", "x509", "ssh"].map(|it| (format!("gpg.{it}.program"), format!("{FOLDER}/sign-{it}")));
    let mut settings = Vec::from(programs);
    if person.get("gpg.format") == Some("ssh") {
        settings.push(("user.signingkey".to_owned(), "held-by-progent".to_owned()));
    }
    settings
}

/// Whether `object` has the headers of a commit or a tag. A signature on other text could serve as a login or a release.
fn is_commit_or_tag(object: &[u8]) -> bool {
    let text = String::from_utf8_lossy(object);
    let headers: Vec<_> = text.lines().map_while(|line| line.split_once(' ')).collect();
    let is_id = |id: &str| [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let names: Vec<&str> = headers.iter().map(|(name, _)| *name).filter(|name| *name != "parent").collect();
    headers.first().is_some_and(|(_, id)| is_id(id))
        && matches!(names[..], ["tree", "author", "committer", ..] | ["object", "type", "tag", "tagger", ..])
}

/// `admitted` is awaited before anything is signed.
pub async fn sign(
    person: &Person,
    format: &str,
    request: &Request,
    streams: Streams,
    admitted: impl Future<Output = Result<(), HelperError>>,
) -> Result<Reply, HelperError> {
    let [input, output, errors] = streams;
    let words = request.words();
    let usual = match format {
        "ssh" => "ssh-keygen",
        "x509" => "gpgsm",
        _ => "gpg",
    };
    let asked_key = match &words[..] {
        [_, mode, key] if mode == "-bsau" => key,
        _ if format == "ssh" => "",
        _ => return Ok(request.pass_to(usual)),
    };
    let mut object = Vec::new();
    Receiver::from_owned_fd(input)?.take(MAX_OBJECT).read_to_end(&mut object).await?;
    if !is_commit_or_tag(&object) || object.len() as u64 == MAX_OBJECT {
        return Err(HelperError::NotAnObject);
    }
    admitted.await?;
    let program = person.get(&format!("gpg.{format}.program")).or(person.get("gpg.program").filter(|_| usual == "gpg"));
    let program = program.unwrap_or(usual);
    person.vet(program)?;
    let command = person.command(&quoted(&expand_home(program).to_string_lossy()))?;
    let folder = tempfile::tempdir()?;
    let signed = if format == "ssh" {
        sign_with_ssh(person, command, &object, folder.path()).await?
    } else {
        sign_with_gpg(person, command, &object, asked_key).await?
    };
    tracing::debug!(format, ?program, status = %signed.status, "the signing program has ended");
    if !signed.status.success() {
        return Err(HelperError::NotSigned(String::from_utf8_lossy(&signed.stderr).trim().to_owned()));
    }
    send(output, &signed.stdout).await?;
    // Git looks among these for GnuPG's word that it signed.
    if format != "ssh" {
        send(errors, &signed.stderr).await?;
    }
    Ok(Reply::Exited(0))
}

/// `folder` is an empty one, for the files that `ssh-keygen` reads and writes.
async fn sign_with_ssh(
    person: &Person,
    mut command: Command,
    object: &[u8],
    folder: &Path,
) -> Result<Output, HelperError> {
    let file = folder.join("object");
    std::fs::write(&file, object)?;
    command.args(["-Y", "sign", "-n", "git", "-f"]);
    let key = match (person.get("user.signingkey"), person.get("gpg.ssh.defaultkeycommand")) {
        (Some(key), _) => key.to_owned(),
        (None, Some(line)) => String::from_utf8_lossy(&output_of(person.command(line)?, &[]).await?.stdout).into(),
        (None, None) => return Err(HelperError::NoKey),
    };
    // A public key that is spelt out stands for the private one in the person's agent.
    if let Some(public) = key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(&key)) {
        std::fs::write(folder.join("key"), public.lines().next().unwrap_or_default())?;
        command.arg(folder.join("key")).arg("-U");
    } else {
        command.arg(person.folder.join(expand_home(&key)));
    }
    command.arg(&file);
    let signed = output_of(command, &[]).await?;
    Ok(Output { stdout: std::fs::read(file.with_extension("sig")).unwrap_or_default(), ..signed })
}

/// Refuses unless the key that git has asked for is the one that the person's own git would use.
async fn sign_with_gpg(
    person: &Person,
    mut command: Command,
    object: &[u8],
    asked_key: &str,
) -> Result<Output, HelperError> {
    let name = person.get("user.name").unwrap_or_default();
    let email = person.get("user.email").unwrap_or_default();
    let key = person.get("user.signingkey").map_or_else(|| format!("{name} <{email}>"), str::to_owned);
    if key != asked_key {
        return Err(HelperError::NoKey);
    }
    command.args(["--status-fd=2", "-bsau", &key]);
    Ok(output_of(command, object).await?)
}

async fn send(stream: OwnedFd, bytes: &[u8]) -> io::Result<()> {
    Sender::from_owned_fd(stream)?.write_all(bytes).await
}
