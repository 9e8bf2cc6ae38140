//! Has commands trust the proxy's CA beside the roots that the person's programs trust.
//!
//! Most programs take one file of roots in place of their own, so that file holds them all.
//!
//! Invariant: only certificates are copied out of the person's files, never a key that lies beside them.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::tls::Tls;
use crate::sandbox::system::{self, Environment};

/// Where commands see the files.
pub const FOLDER: &str = "/sandbox/trust";
const BUNDLE: &str = "roots.pem";
const KEY_STORE: &str = "roots.jks";
/// Java's customary one. The store holds no secret.
const KEY_STORE_PASSWORD: &str = "changeit";
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// With a `cafile` anywhere in its settings, npm ignores NODE_EXTRA_CA_CERTS, so it has a variable of its own.
const VARIABLES: &str = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT GIT_SSL_CAINFO \
    CARGO_HTTP_CAINFO npm_config_cafile AWS_CA_BUNDLE DENO_CERT GRPC_DEFAULT_SSL_ROOTS_FILE_PATH CONDA_SSL_VERIFY \
    MAMBA_SSL_VERIFY";
/// Settings also name local indexes, which may be large and hold no certificate.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Makes the CA, and writes the files that commands trust into `folder`. The person's tools have `settings`, which may
/// hold certificates or name the files in `paths`.
pub fn establish(
    folder: &Path,
    paths: &BTreeSet<PathBuf>,
    settings: impl Iterator<Item = String>,
    workspace: &Path,
) -> io::Result<Tls> {
    let system = SYSTEM_BUNDLES.into_iter().map(PathBuf::from).find(|file| file.is_file());
    let named = VARIABLES.split(' ').filter_map(std::env::var_os).map(PathBuf::from);
    let files = system.into_iter().chain(named).chain(paths.iter().cloned());
    // npm's `ca` holds a certificate on one line.
    let inline = settings.map(|text| text.replace("-----BEGIN", "\n-----BEGIN").replace("\\n", "\n").into_bytes());
    let texts = contents(files).chain(inline);
    let mut roots: Vec<CertificateDer<'static>> =
        texts.flat_map(|text| Vec::from_iter(CertificateDer::pem_slice_iter(&text).flatten())).collect();
    for store in contents(java_stores(workspace)) {
        roots.extend(certificates_in(&store).map(|der| CertificateDer::from(der.to_vec())));
    }
    let mut seen = HashSet::new();
    roots.retain(|root| seen.insert(root.clone()));

    tracing::debug!(roots = roots.len(), "commands trust the person's roots and the proxy's CA");
    let tls = Tls::new(roots)?;
    std::fs::write(folder.join(BUNDLE), String::from_iter(tls.trusted_by_commands().map(|root| pem(root))))?;
    std::fs::write(folder.join(KEY_STORE), key_store(&Vec::from_iter(tls.trusted_by_commands())))?;
    Ok(tls)
}

/// Points a command's programs at the files.
pub fn point(environment: &mut Environment) {
    // npm reads its variables in either case, so the person's spelling could win over ours.
    environment.retain(|name, _| !name.eq_ignore_ascii_case("npm_config_cafile"));
    environment.extend(VARIABLES.split(' ').map(|name| (name.into(), Path::new(FOLDER).join(BUNDLE).into())));
    environment.entry("JAVA_TOOL_OPTIONS".into()).or_default().push(format!(
        " -Djavax.net.ssl.trustStore={FOLDER}/{KEY_STORE} -Djavax.net.ssl.trustStoreType=JKS \
        -Djavax.net.ssl.trustStorePassword={KEY_STORE_PASSWORD}"
    ));
}

/// Each file is read once, however many names lead to it.
fn contents(files: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = Vec<u8>> {
    let is_fit = |file: &PathBuf| file.metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_FILE_BYTES);
    let real: BTreeSet<PathBuf> = files.filter_map(|file| file.canonicalize().ok()).filter(is_fit).collect();
    real.into_iter().filter_map(|file| std::fs::read(file).ok())
}

/// The store of the person's Java, to which a company may have added its own CA, and one that their options name.
fn java_stores(workspace: &Path) -> impl Iterator<Item = PathBuf> {
    let on_path = || Some(system::find_program("java", workspace)?.canonicalize().ok()?.ancestors().nth(2)?.to_owned());
    let home = std::env::var_os("JAVA_HOME").map(PathBuf::from).or_else(on_path);
    let options = ["JAVA_TOOL_OPTIONS", "MAVEN_OPTS"].map(|name| std::env::var(name).unwrap_or_default()).join(" ");
    let named = options.split_whitespace().filter_map(|option| option.strip_prefix("-Djavax.net.ssl.trustStore="));
    let named = Vec::from_iter(named.map(PathBuf::from));
    home.into_iter().flat_map(|home| ["lib", "jre/lib"].map(|lib| home.join(lib).join("security/cacerts"))).chain(named)
}

/// The certificates in a JKS file or an unencrypted PKCS #12 file, both of which hold them as plain DER.
fn certificates_in(store: &[u8]) -> impl Iterator<Item = &[u8]> {
    // A certificate opens with two sequences of two-byte lengths, and then says that it is of version 3.
    memchr::memmem::find_iter(store, b"\xa0\x03\x02\x01\x02").filter_map(|version| {
        let rest = &store[version.checked_sub(8)?..];
        let [0x30, 0x82, high, low, 0x30, 0x82, ..] = *rest else { return None };
        rest.get(..4 + usize::from(u16::from_be_bytes([high, low])))
    })
}

fn pem(certificate: &[u8]) -> String {
    let lines = Vec::from_iter(certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

/// The JKS format, which every Java reads: a header, an entry for each trusted certificate, and a digest.
fn key_store(certificates: &[&CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC_AND_VERSION: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
    const TRUSTED_ENTRY: &[u8] = b"\0\0\0\x02";
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC_AND_VERSION, &(certificates.len() as u32).to_be_bytes()].concat();
    for (index, der) in certificates.iter().enumerate() {
        let alias = text(&index.to_string());
        let date = [0; 8];
        let length = (der.len() as u32).to_be_bytes();
        store.extend([TRUSTED_ENTRY, &alias, &date, &text("X.509"), &length, der].concat());
    }
    let password = Vec::from_iter(KEY_STORE_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes));
    let sum =
        digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &[&password, &b"Mighty Aphrodite"[..], &store].concat());
    [&store, sum.as_ref()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_are_found_again_in_a_key_store() {
        let name = |letter: &str| [format!("{}.test", letter.repeat(60))];
        let made =
            ["a", "b"].map(|letter| rcgen::generate_simple_self_signed(name(letter)).unwrap().cert.der().clone());
        assert_eq!(Vec::from_iter(certificates_in(&key_store(&[&made[0], &made[1]]))), [&*made[0], &*made[1]]);
    }
}
