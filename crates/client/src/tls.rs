//! TLS on rustls, with no I/O: ciphertext goes in and comes out as bytes.

use std::io::{BufRead, ErrorKind, Write};
use std::sync::Arc;

use anyhow::{anyhow, bail};
use onecore_model::mix::{Tls, Trust};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};

#[derive(Clone)]
pub struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(tls: &Tls) -> anyhow::Result<Self> {
        let name = ServerName::try_from(tls.server_name.clone()).map_err(|_| {
            anyhow!("the server's name for TLS must be a host name or an IP address")
        })?;
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds in seconds")]
        let provider = rustls::crypto::ring::default_provider();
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
            .with_safe_default_protocol_versions()
            .map_err(explain)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &tls.identity {
            Some(pem) => {
                let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| anyhow!("--cert has no key, or an encrypted one; give an unencrypted PEM file to --key"))?;
                builder.with_client_auth_cert(certificates(pem)?, key).map_err(|error| anyhow!("--cert and its key cannot be used: {error}; give a pair that matches, of X.509 version 3"))?
            }
            None => builder.with_no_client_auth(),
        };
        // Every connection is a new user, so churn measures full handshakes.
        config.resumption = Resumption::disabled();
        Ok(Self { config: config.into(), name })
    }

    pub fn session(&self) -> anyhow::Result<Stream> {
        let mut session =
            ClientConnection::new(self.config.clone(), self.name.clone()).map_err(explain)?;
        session.set_buffer_limit(None);
        Ok(Stream(session))
    }
}

pub fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => bail!("it holds no certificate; give a PEM file with BEGIN CERTIFICATE"),
    }
}

pub struct Stream(ClientConnection);

impl Stream {
    pub fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    pub fn has_output(&self) -> bool {
        self.0.wants_write()
    }

    /// Replaces plaintext with all that the session has to send.
    pub fn encrypt(&mut self, bytes: &mut Vec<u8>) -> std::io::Result<()> {
        self.0.writer().write_all(bytes)?;
        bytes.clear();
        while self.0.wants_write() {
            self.0.write_tls(bytes)?;
        }
        Ok(())
    }

    /// Returns the `close_notify` to send.
    pub fn close(&mut self) -> Vec<u8> {
        self.0.send_close_notify();
        let mut bytes = Vec::new();
        self.0.write_tls(&mut bytes).map_or(Vec::new(), |_| bytes)
    }

    /// Hands each run of plaintext to `take`. Returns whether the server has closed the session.
    pub fn decrypt(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        while !bytes.is_empty() {
            self.0.read_tls(&mut bytes).map_err(|error| anyhow!("TLS failed: {error}"))?;
            self.0.process_new_packets().map_err(explain)?;
            let mut reader = self.0.reader();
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

#[cold]
fn explain(error: Error) -> anyhow::Error {
    use CertificateError::{NotValidForName, NotValidForNameContext, Other};
    use rustls::AlertDescription::{
        BadCertificate, CertificateRequired, HandshakeFailure, UnknownCA,
    };
    let remedy = match error {
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "give one of its subjectAltNames with --server-name, or use --insecure"
        }
        Error::InvalidCertificate(Other(ref cause))
            if format!("{cause:?}").contains("UnsupportedCertVersion") =>
        {
            return anyhow!(
                "TLS failed: the server's certificate is of X.509 version 1, which can hold no subjectAltName; issue it again with that extension, or use --insecure"
            );
        }
        _ if is_out_of_date(&error) => "renew the certificate, or use --insecure",
        Error::AlertReceived(
            CertificateRequired | BadCertificate | UnknownCA | HandshakeFailure,
        ) => "if the server wants a client certificate, give one that it trusts with --cert",
        // Such as a self-signed one that calls itself an authority.
        Error::InvalidCertificate(Other(_) | CertificateError::UnknownIssuer) => {
            return anyhow!(
                "TLS failed: the server's certificate is not trusted; give it or its issuer with --ca FILE, or use --insecure"
            );
        }
        Error::InvalidCertificate(_) => "correct the certificate, or use --insecure",
        _ => "check that the server speaks TLS 1.2 or 1.3 on this port",
    };
    // It may list the names in the certificate.
    onecore_model::message!["TLS failed: ", onecore_model::private::quote(error), "; ", remedy]
        .into()
}

fn is_out_of_date(error: &Error) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
        )
    )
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
                Err(error) if is_out_of_date(&error) || !self.trusted.contains(own) => {
                    return Err(error);
                }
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
        self.algorithms.supported_schemes()
    }
}
