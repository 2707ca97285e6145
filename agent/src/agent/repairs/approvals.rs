//! Says why an approved plan waits, and removes an approval that has expired.

use std::cell::RefCell;

use super::{Driver, RepairHost};
use crate::clock;
use crate::cluster::approval;
use crate::policy::{UnusedApproval, approval_expired};
use crate::report::publish::{Notice, NoticeKind};

/// A reason that keeps changing must not flood the Node with Events.
const MAX_EVENTS: usize = 5;

/// What has been said about the present approval.
#[derive(Default)]
pub struct Approvals {
    said: RefCell<Vec<String>>,
}

impl Approvals {
    pub fn forget(&self) {
        self.said.borrow_mut().clear();
    }

    /// Whether there is anything new to say or to do.
    pub fn is_news(&self, unused: &UnusedApproval) -> bool {
        if unused.expired {
            return true;
        }
        // Figures drift while the reason stays the same.
        let essence = format!("{} {}", unused.plan, unused.message.replace(char::is_numeric, ""));
        let mut said = self.said.borrow_mut();
        if said.contains(&essence) || said.len() >= MAX_EVENTS {
            return false;
        }
        said.push(essence);
        true
    }
}

pub async fn act_on(driver: &Driver<impl RepairHost>, unused: UnusedApproval) {
    if unused.expired {
        // The Node is read again, since the approval may be a new one by now.
        let Ok(Some((node, version))) = driver.api.node().await else {
            return;
        };
        if !approval_expired(&node, &driver.host.config(), clock::now())
            || approval::remove(&driver.api.api, &node, &version).await.is_err()
        {
            return;
        }
    }
    let reason = if unused.expired {
        "ApprovalExpired"
    } else {
        "ApprovalWaiting"
    };
    driver
        .raise(Notice::new(NoticeKind::Warning, reason, &unused.message))
        .await;
}
