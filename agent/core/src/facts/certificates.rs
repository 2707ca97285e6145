//! The state of each certificate that the kubelet uses.

use std::fmt;
use std::time::Duration;

use super::kubelet::joined;
use crate::model::{Certificate, CertificateRole, NoVerdict, Snapshot, age};
use crate::text::duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Validity {
    /// By this node's clock, its time has not come.
    NotYet,
    Valid,
    /// It should have been renewed by now.
    Expiring {
        left: Duration,
    },
    Expired {
        ago: Duration,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct CertificateState {
    pub certificate: Certificate,
    pub validity: Validity,
    /// A newer client certificate that the kubelet has fetched and its kubeconfig does not name.
    pub ignored_renewal: Option<Certificate>,
}

impl CertificateState {
    pub fn role_name(&self) -> &'static str {
        match self.certificate.role {
            CertificateRole::Client | CertificateRole::Rotated => "client",
            CertificateRole::Serving => "serving",
            CertificateRole::Authority => "CA",
        }
    }

    /// A kubelet without a serving certificate still starts and registers. It needs the others.
    pub fn stops_start(&self) -> bool {
        let invalid = matches!(self.validity, Validity::NotYet | Validity::Expired { .. });
        invalid && self.certificate.role != CertificateRole::Serving
    }
}

impl fmt::Display for CertificateState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} certificate in {} ", self.role_name(), self.certificate.file)?;
        match self.validity {
            Validity::NotYet => write!(f, "is not valid before {}", self.certificate.not_before)?,
            Validity::Valid => write!(f, "expires on {}", self.certificate.not_after.strftime("%F"))?,
            Validity::Expiring { left } => write!(f, "expires in {}", duration(left))?,
            Validity::Expired { ago } => write!(f, "expired {} ago", duration(ago))?,
        }
        if let Some(renewal) = &self.ignored_renewal {
            let until = renewal.not_after.strftime("%F");
            write!(
                f,
                ", and the kubeconfig ignores the rotated {}, valid until {until}",
                renewal.file
            )?;
        }
        Ok(())
    }
}

/// The client, serving and CA certificates, as far as the kubelet has them.
pub fn states(snapshot: &Snapshot) -> Result<Vec<CertificateState>, NoVerdict> {
    let certificates = joined(snapshot)?.certificates.need()?;
    let mut states = Vec::new();
    for role in [
        CertificateRole::Client,
        CertificateRole::Serving,
        CertificateRole::Authority,
    ] {
        let Some(certificate) = longest_lived(certificates, role) else {
            continue;
        };
        let mut ignored_renewal = None;
        if role == CertificateRole::Client
            && let Some(rotated) = longest_lived(certificates, CertificateRole::Rotated)
            && rotated.not_after > certificate.not_after.max(snapshot.taken_at)
        {
            ignored_renewal = Some(rotated.clone());
        }
        states.push(CertificateState {
            certificate: certificate.clone(),
            validity: validity(snapshot, certificate),
            ignored_renewal,
        });
    }
    Ok(states)
}

fn longest_lived(certificates: &[Certificate], role: CertificateRole) -> Option<&Certificate> {
    let of_role = certificates.iter().filter(|certificate| certificate.role == role);
    of_role.max_by_key(|certificate| certificate.not_after)
}

fn validity(snapshot: &Snapshot, certificate: &Certificate) -> Validity {
    if certificate.not_after <= snapshot.taken_at {
        let ago = snapshot.age(certificate.not_after);
        return Validity::Expired { ago };
    }
    if certificate.not_before > snapshot.taken_at {
        return Validity::NotYet;
    }
    // The kubelet rotates with 10% to 30% of the lifetime left, so a short-lived certificate is not late before that.
    let lifetime = age(certificate.not_after, certificate.not_before);
    let left = age(certificate.not_after, snapshot.taken_at);
    if left < (lifetime / 12).min(*snapshot.config.checks.certificate_warning) {
        return Validity::Expiring { left };
    }
    Validity::Valid
}
