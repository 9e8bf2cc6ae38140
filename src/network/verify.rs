//! Verifies a real server's certificate as the person's own programs would.
//!
//! `openssl req -x509` marks a self-signed certificate as a CA, and rustls refuses a CA as a server's own certificate.
//! OpenSSL and Java accept one that is itself among the roots, so a server that works in a tunnel must work here too.
//!
//! Invariant: that is the only exception, and the name, the dates and the handshake's signature are still checked.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[derive(Debug)]
pub struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl Verifier {
    pub fn new(roots: Vec<CertificateDer<'static>>, provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let usual = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build();
        // Building fails only if there is no root at all.
        Ok(Self { usual: usual.map_err(|_| CertificateError::UnknownIssuer)?, roots })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // rustls has no name of its own for this error, which comes only after the dates have been checked.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if format!("{why:?}").contains("CaUsedAsEndEntity") && self.roots.iter().any(|root| root == own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn a_self_signed_ca_serves_only_if_it_is_a_root_with_that_name_and_in_date() {
        let make = |last_year| {
            let mut params = CertificateParams::new(["a.test".to_owned()]).unwrap();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.not_after = date_time_ymd(last_year, 1, 1);
            params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
        };
        let [known, expired, unknown] = [4000, 2000, 4000].map(make);
        let verifier = Verifier::new(vec![known.clone(), expired.clone()], super::super::tls::provider()).unwrap();
        let passes = |(own, name): (&CertificateDer<'_>, &str)| {
            verifier.verify_server_cert(own, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        let servers = [(&known, "a.test"), (&known, "b.test"), (&expired, "a.test"), (&unknown, "a.test")];
        assert_eq!(servers.map(passes), [true, false, false, false]);
    }
}
