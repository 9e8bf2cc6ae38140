//! Both ends of an intercepted connection: a CA that commands trust, and the verification of real servers.
//!
//! Nothing is made before the first command. Invariant: the CA's key is never written anywhere, and the proxy itself
//! does not trust that CA.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, ServerConfig};

use super::verify::Verifier;
use crate::common::state::lock;

pub const HTTP_1: &[u8] = b"http/1.1";
/// A command could ask for a certificate for any number of names.
const MAX_CERTIFICATES: usize = 256;

pub trait Duplex: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}
impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Duplex for T {}
/// A connection, with or without TLS.
pub type Stream = Box<dyn Duplex>;

pub struct Tls {
    authority: CertifiedIssuer<'static, KeyPair>,
    /// By the names in the certificate.
    servers: Mutex<HashMap<Vec<String>, ServerConfig>>,
    /// What the person's own programs trust.
    roots: Vec<CertificateDer<'static>>,
    client: OnceLock<Result<ClientConfig, rustls::Error>>,
}

#[allow(deprecated, reason = "ring is the provider that the crate is built with")]
pub(super) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Tls {
    pub fn new(roots: Vec<CertificateDer<'static>>) -> io::Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Progent sandbox CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let authority = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        Ok(Self {
            authority: authority.map_err(io::Error::other)?,
            servers: Mutex::default(),
            roots,
            client: OnceLock::new(),
        })
    }

    /// The usual roots and the CA.
    pub fn trusted_by_commands(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.roots.iter().chain([self.authority.der()])
    }

    /// Poses as the server with these `names`, speaking `protocol`.
    pub fn server(&self, names: &[String], protocol: &[u8]) -> io::Result<Arc<ServerConfig>> {
        let mut servers = lock(&self.servers);
        if servers.len() >= MAX_CERTIFICATES {
            servers.clear();
        }
        let mut config = servers.get(names).cloned().map_or_else(|| self.issue(names).map_err(io::Error::other), Ok)?;
        servers.insert(names.to_vec(), config.clone());
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(Arc::new(config))
    }

    fn issue(&self, names: &[String]) -> anyhow::Result<ServerConfig> {
        let mut params = CertificateParams::new(names)?;
        let key = KeyPair::generate()?;
        params.distinguished_name.push(DnType::CommonName, "Progent sandbox proxy");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.authority)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder.with_no_client_auth().with_single_cert(chain, key.into())?)
    }

    fn client_config(&self) -> Result<ClientConfig, rustls::Error> {
        // This adds the folders that SSL_CERT_DIR names, which take too long to read before every first command.
        let native = rustls_native_certs::load_native_certs().certs;
        let verifier = Arc::new(Verifier::new(self.roots.iter().cloned().chain(native).collect(), provider())?);
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
    }

    /// Starts TLS with the real server, which must prove to be `name`.
    pub async fn connect(&self, name: &str, protocol: Option<&[u8]>, server: Stream) -> io::Result<Stream> {
        let mut config = self.client.get_or_init(|| self.client_config()).clone().map_err(io::Error::other)?;
        config.alpn_protocols.extend(protocol.map(<[u8]>::to_vec));
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        // rustls reads 4 KiB at a time, which would be a system call each.
        let buffered = tokio::io::BufReader::with_capacity(128 << 10, server);
        Ok(Box::new(tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, buffered).await?))
    }
}
