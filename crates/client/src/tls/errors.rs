//! What a failure of TLS means, and its remedy.

use onecore_model::message;
use onecore_model::private::quote;
use rustls::AlertDescription as Alert;
use rustls::{CertificateError as Certificate, Error};

pub const NO_HTTP2: &str =
    "the server does not offer HTTP/2 by ALPN; turn that on, or leave out --http2";

pub const KEYS: &str = "RSA of 2,048 to 8,192 bits, P-256, P-384 or Ed25519";

/// The faults of a certificate that rustls passes on by name alone.
const NAMED: [(&str, &str); 6] = [
    (
        "UnsupportedCertVersion",
        "is of X.509 version 1, which can hold no subjectAltName; issue it again with that extension",
    ),
    (
        "CaUsedAsEndEntity",
        "is marked as an authority (CA:TRUE); give that certificate itself to --ca, or issue it again with CA:FALSE",
    ),
    (
        "EndEntityUsedAsCa",
        "has an issuer that is not marked as an authority; issue that one again with CA:TRUE",
    ),
    (
        "PathLenConstraintViolated",
        "has a longer chain than its authority's pathlen allows; shorten the chain",
    ),
    (
        "NameConstraintViolation",
        "has a name that its authority's nameConstraints forbid; issue it for another name",
    ),
    (
        "UnsupportedCriticalExtension",
        "has a critical extension that is not known; issue it without that",
    ),
];

/// `has_certificate` is whether the server had got as far as showing one.
#[cold]
pub fn explain(error: Error, has_certificate: bool) -> anyhow::Error {
    let remedy = match &error {
        Error::InvalidCertificate(fault) => {
            format!("the server's certificate {}, or use --insecure", certificate(fault))
        }
        Error::AlertReceived(Alert::NoApplicationProtocol) => NO_HTTP2.into(),
        Error::AlertReceived(Alert::UnrecognisedName) => {
            "the server does not know this name; give another with --server-name".into()
        }
        Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity)
            if !has_certificate =>
        {
            format!(
                "the server shares no cipher or signature with the client, as when its key is P-521; give it a key of {KEYS}"
            )
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "the server finds --cert out of date; renew it".into()
        }
        Error::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::AccessDenied
            | Alert::DecryptError
            | Alert::HandshakeFailure,
        ) => "the server wants a client certificate that it trusts; give one with --cert".into(),
        _ => "check that the server speaks TLS 1.2 or 1.3 on this port".into(),
    };
    // It may list the names in the certificate.
    message!["TLS failed: ", quote(error), "; ", remedy].into()
}

fn certificate(fault: &Certificate) -> String {
    let name = format!("{fault:?}");
    match fault {
        Certificate::UnknownIssuer => "is not trusted; give it or its issuer with --ca FILE".into(),
        Certificate::NotValidForName | Certificate::NotValidForNameContext { .. } => {
            "is for other names; give one of its subjectAltNames with --server-name".into()
        }
        Certificate::NotValidYet | Certificate::NotValidYetContext { .. } => {
            "is not valid yet; check the clock".into()
        }
        _ if is_out_of_date(fault) => "is out of date; renew the certificate".into(),
        Certificate::BadSignature => {
            "was not signed by the key of the issuer that it names; give the right one to --ca"
                .into()
        }
        _ if name.contains("UnsupportedSignatureAlgorithm") => format!(
            "or its issuer has a key or a hash that cannot be checked, such as P-521 or SHA-1; use SHA-256 and a key of {KEYS}"
        ),
        _ if name.contains("Purpose") || name.contains("RequiredEku") => {
            "is not for servers; issue it again with extendedKeyUsage=serverAuth".into()
        }
        _ => {
            let known = NAMED.iter().find(|(kind, _)| name.contains(kind));
            known.map_or("is malformed; issue it again", |(_, words)| words).into()
        }
    }
}

pub fn is_out_of_date(fault: &Certificate) -> bool {
    matches!(
        fault,
        Certificate::Expired
            | Certificate::ExpiredContext { .. }
            | Certificate::NotValidYet
            | Certificate::NotValidYetContext { .. }
    )
}
