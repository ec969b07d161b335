//! Why a call to a server failed.

use std::{env, fs};

use hushloop_base::{Cause, Error, ErrorKind, units};
use hushloop_protocol::Mismatch;
use hushloop_protocol::wire::{is_job_id, quoted};
use ureq::rustls::{self, CertificateError};

/// The longest name that a client can give a job.
pub const MAX_LABEL_CHARACTERS: usize = 200;

/// What went wrong on the way to a server, or what the server refused.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum RemoteError {
    #[error(
        "the server's address is not a plain http:// or https:// URL. Give one such as http://127.0.0.1:8750"
    )]
    Url,
    #[error(
        "{0} is plain HTTP and not loopback, so others on the network could read the token and change the manifest. \
         Use https://, or on a network that you trust, --allow-http (Remote::allowing_http in the library)"
    )]
    Exposed(String),
    #[error(
        "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// or socks5:// address. \
         Correct it, or list the server in NO_PROXY"
    )]
    ProxyUrl,
    #[error(
        "the proxy {0} asks for a user and a password that it accepts. \
         Give them as HTTPS_PROXY=http://USER:PASSWORD@{0}, and reach the server by https://"
    )]
    ProxyPassword(String),
    #[error("the API key is not one word of printable ASCII. Check HUSHLOOP_API_KEY")]
    Token,
    #[error("that is not a job's id. Give the one that submit printed, or a label together with --keys")]
    JobId,
    #[error(
        "a label is one line of at most {MAX_LABEL_CHARACTERS} characters that does not start with job_. Choose another"
    )]
    Label,
    #[error("that is not a job's id, and no job on this server has that label in {0}. See `hushloop jobs`")]
    UnknownLabel(String),
    #[error("the job {0} has that label already. Fetch it, delete it, or choose another label")]
    LabelTaken(String),
    #[error("both {0} and {1} have that label. Name the job by its id")]
    SharedLabel(String, String),
    #[error(
        "this batch is more than the server takes in one request. The largest that would fit has {} of that length",
        units::plural(*.0, "prompt")
    )]
    BatchBytes(usize),
    #[error(
        "cannot reach {0}: {1}. Check the address and that the server runs, then give the same command again"
    )]
    Unreachable(String, String),
    #[error("no secure connection to the server: {}", tls_advice(.0))]
    Tls(rustls::Error),
    #[error(
        "the server's port does not answer plain HTTP. If it serves HTTPS, start the address with https://"
    )]
    NotPlain,
    #[error("the server refused: {message}")]
    Refused { code: String, message: String },
    #[error(
        "a proxy in front of the server refuses even small bodies, with HTTP status 413. \
         Have it take 1 MiB or more: in nginx, set client_max_body_size 16m"
    )]
    BodyLimit,
    #[error(
        "the server redirects to {0}, and no token follows a redirect. If you trust it, give that server's address"
    )]
    Redirect(String),
    #[error("{0} answered with HTTP status {1}, and not as a Hushloop server does. Check its address")]
    Status(String, u16),
    #[error("the server's answer is not one that a Hushloop server gives. Check its address and its version")]
    Foreign,
    #[error(
        "the keys and the server do not belong together: {0}. Name a new folder, to make keys for this server"
    )]
    OtherParams(Mismatch),
    #[error(
        "the request and the evaluation keys do not belong together: {0}. \
         Use the eval.keys from the folder that encrypted the request"
    )]
    ForeignKeys(Mismatch),
}

impl Cause for RemoteError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::OtherParams(_) | Self::ForeignKeys(_) => ErrorKind::Mismatch,
            _ => ErrorKind::Server,
        }
    }
}

/// Whether `error` is a server's refusal with this code.
pub fn is_refusal(error: &Error, wanted: &str) -> bool {
    matches!(error.cause(), Some(RemoteError::Refused { code, .. }) if code == wanted)
}

/// `id`, if it is a job's. Any other text may be a label, which must not reach the server.
pub fn checked_job_id(id: &str) -> Result<&str, RemoteError> {
    if is_job_id(id) { Ok(id) } else { Err(RemoteError::JobId) }
}

/// The cause of a failed handshake, and its remedy.
fn tls_advice(error: &rustls::Error) -> String {
    use CertificateError::{NotValidForName, NotValidForNameContext, Other, UnknownIssuer};
    let said = quoted(&error.to_string());
    match error {
        // rustls has no variant of its own for this.
        rustls::Error::InvalidCertificate(Other(_)) if said.contains("CaUsedAsEndEntity") => {
            "its certificate is marked as a certificate authority's, as `openssl req -x509` does by default. \
             Have it made again with -addext basicConstraints=critical,CA:FALSE"
                .into()
        }
        rustls::Error::InvalidCertificate(UnknownIssuer) => match env::var_os("SSL_CERT_FILE") {
            None => "nobody whom this machine trusts has signed its certificate. \
                     Set SSL_CERT_FILE to the file of its authority, or to the certificate if it is self-signed"
                .into(),
            Some(file) => match fs::File::open(&file) {
                Err(error) => format!("SSL_CERT_FILE names {}, which cannot be read: {error}", file.display()),
                Ok(_) => format!(
                    "no certificate in {}, which SSL_CERT_FILE names, has signed the server's. Get the current one, as PEM",
                    file.display()
                ),
            },
        },
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => format!(
            "{said}. Use a name from the certificate's subjectAltName, or have it made again with this one there"
        ),
        rustls::Error::InvalidMessage(_) => {
            "its port does not speak TLS. Start it with --tls-cert, or on loopback use http://".into()
        }
        _ => format!("{said}. Check the server's certificate and this machine's clock"),
    }
}
