//! Why a request failed, in words that quote no credential.

use kube::client::RustlsTlsError;

use crate::model::NoVerdict;
use crate::text;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    NoCredentials(String),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("the API server answered: {message}")]
    Refused { code: u16, message: String },
    /// The response exceeds a limit on memory. The text names the limit.
    #[error("{0}")]
    TooLarge(String),
}

impl ApiError {
    /// Whether the same request may work later: the server is away or overloaded, or a token is being renewed.
    pub fn may_pass(&self) -> bool {
        self.code()
            .is_none_or(|code| matches!(code, 401 | 408 | 409 | 429 | 500..))
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self {
            Some(*code)
        } else {
            None
        }
    }
}

impl From<ApiError> for NoVerdict {
    fn from(error: ApiError) -> Self {
        Self::Unknown(error.to_string())
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused {
                code: status.code,
                message: text::clean(&text::shorten(&text::redact(&status.message), 500)),
            },
            // These can quote a credential plugin's output.
            kube::Error::Auth(_) => {
                Self::NoCredentials("the kubeconfig's token or credential plugin does not work".into())
            }
            kube::Error::Service(inner) if inner.is::<kube::client::AuthError>() => {
                Self::NoCredentials("the credentials could not be refreshed".into())
            }
            // These quote the proxy's URL, which can hold a password.
            kube::Error::ProxyProtocolDisabled { .. } | kube::Error::ProxyProtocolUnsupported { .. } => {
                Self::NoCredentials("the proxy is not an HTTP one, and nodetend does not speak SOCKS".into())
            }
            kube::Error::RustlsTls(error) => Self::NoCredentials(tls_fault(&error).into()),
            other => {
                let mut cause: &dyn std::error::Error = &other;
                while let Some(inner) = cause.source() {
                    cause = inner;
                }
                Self::Unreachable(text::error_chain(cause))
            }
        }
    }
}

/// The library's own words can quote a line of the private key, so none of them is passed on.
fn tls_fault(error: &RustlsTlsError) -> &'static str {
    // rustls keeps this cause behind an opaque type, so only its name tells it apart.
    if text::error_chain(error).contains("UnsupportedCertVersion") {
        return "the kubeconfig's client certificate is X.509 version 1, and nodetend takes only version 3";
    }
    match error {
        RustlsTlsError::InvalidIdentityPem(_) => "the kubeconfig's client certificate or key is not valid PEM",
        RustlsTlsError::MissingCertificate => "the kubeconfig's client certificate holds no certificate",
        RustlsTlsError::MissingPrivateKey | RustlsTlsError::UnknownPrivateKeyFormat => {
            "the kubeconfig's client key holds no PKCS #1, PKCS #8 or SEC 1 key"
        }
        RustlsTlsError::InvalidPrivateKey(_) => {
            "the kubeconfig's client key is damaged, or is not that of its certificate"
        }
        RustlsTlsError::AddRootCertificate(_) => "the kubeconfig's certificate authority is not a valid certificate",
        RustlsTlsError::NoValidNativeRootCA(_) => {
            "the kubeconfig names no certificate authority, and this machine has none"
        }
        RustlsTlsError::InvalidServerName(_) => "the kubeconfig's tls-server-name is not a valid name",
    }
}
