//! TLS on rustls, with no I/O: ciphertext goes in and comes out as bytes.

mod errors;

use std::io::{BufRead, ErrorKind, Write};
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use onecore_model::mix::{Tls, Trust};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use self::errors::{KEYS, NO_HTTP2, explain, is_out_of_date};

const H2: &[u8] = b"h2";

#[derive(Clone)]
pub struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(tls: &Tls, http2: bool) -> anyhow::Result<Self> {
        let name = ServerName::try_from(tls.server_name.clone()).map_err(|_| {
            anyhow!("the server's name for TLS must be a host name or an IP address")
        })?;
        let provider = provider();
        let trusted = match &tls.trust {
            Trust::System => rustls_native_certs::load_native_certs().certs,
            Trust::Pem(pem) => certificates(pem)?,
            Trust::Anyone => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier = Verifier {
            trusts_anyone: tls.trust == Trust::Anyone,
            address: tls.address.clone().and_then(|it| it.try_into().ok()),
            trusted,
            roots,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &tls.identity {
            Some(pem) => builder.with_client_cert_resolver(Arc::new(identity(pem)?)),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols.extend(http2.then(|| H2.into()));
        // Every connection is a new user, so churn measures full handshakes.
        config.resumption = Resumption::disabled();
        Ok(Self { config: config.into(), name })
    }

    pub fn session(&self) -> anyhow::Result<Stream> {
        let mut session = ClientConnection::new(self.config.clone(), self.name.clone())?;
        session.set_buffer_limit(None);
        Ok(Stream { session, needs_http2: !self.config.alpn_protocols.is_empty() })
    }
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds in seconds")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn identity(pem: &str) -> anyhow::Result<SingleCertAndKey> {
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| {
        anyhow!("--cert has no key, or an encrypted one; give an unencrypted PEM file to --key")
    })?;
    let key = provider().key_provider.load_private_key(key).map_err(|_| {
        anyhow!("the key for --cert is of a kind that cannot sign here, such as P-521; use {KEYS}")
    })?;
    // One that cannot be read, as of X.509 version 1, is for the server to judge.
    let pair = CertifiedKey::new(certificates(pem)?, key);
    let differs = pair.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into());
    ensure!(!differs, "--cert is for another key; give a pair that matches");
    Ok(pair.into())
}

pub fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => bail!("it holds no certificate; give a PEM file with BEGIN CERTIFICATE"),
    }
}

pub struct Stream {
    session: ClientConnection,
    needs_http2: bool,
}

impl Stream {
    pub fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    pub fn has_output(&self) -> bool {
        self.session.wants_write()
    }

    /// Replaces plaintext with all that the session has to send.
    pub fn encrypt(&mut self, bytes: &mut Vec<u8>) -> std::io::Result<()> {
        self.session.writer().write_all(bytes)?;
        bytes.clear();
        while self.session.wants_write() {
            self.session.write_tls(bytes)?;
        }
        Ok(())
    }

    /// Returns the `close_notify` to send.
    pub fn close(&mut self) -> Vec<u8> {
        self.session.send_close_notify();
        let mut bytes = Vec::new();
        self.session.write_tls(&mut bytes).map_or(Vec::new(), |_| bytes)
    }

    /// Hands each run of plaintext to `take`. Returns whether the server has closed the session.
    pub fn decrypt(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        while !bytes.is_empty() {
            self.session.read_tls(&mut bytes).map_err(|error| anyhow!("TLS failed: {error}"))?;
            if let Err(error) = self.session.process_new_packets() {
                return Err(explain(error, self.session.peer_certificates().is_some()));
            }
            let lacks_http2 = self.needs_http2 && self.session.alpn_protocol() != Some(H2);
            ensure!(!lacks_http2 || self.is_handshaking(), NO_HTTP2);
            let mut reader = self.session.reader();
            loop {
                let used = match reader.fill_buf() {
                    Ok([]) => return Ok(true),
                    Ok(plain) => take(plain).map(|()| plain.len())?,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => bail!("TLS failed: {error}"),
                };
                reader.consume(used);
            }
        }
        Ok(false)
    }
}

/// The usual rules, but like curl it also accepts a trusted certificate as the server's own.
#[derive(Debug)]
struct Verifier {
    trusts_anyone: bool,
    address: Option<ServerName<'static>>,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.trusts_anyone {
            let parsed = ParsedCertificate::try_from(own)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            ) {
                // Its dates are checked before its issuer.
                Err(Error::InvalidCertificate(fault)) if is_out_of_date(&fault) => {
                    return Err(fault.into());
                }
                Err(error) if !self.trusted.contains(own) => return Err(error),
                _ => {}
            }
            if self.address.as_ref().is_none_or(|it| verify_server_name(&parsed, it).is_err()) {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusts_anyone {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify_tls12_signature(message, own, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusts_anyone {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify_tls13_signature(message, own, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let unchecked = [SignatureScheme::ECDSA_NISTP521_SHA512, SignatureScheme::ED448];
        let unchecked = unchecked.into_iter().filter(|_| self.trusts_anyone);
        self.algorithms.supported_schemes().into_iter().chain(unchecked).collect()
    }
}
