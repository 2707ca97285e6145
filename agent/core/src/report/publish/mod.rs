//! What the agent says on its Node, and when: conditions, the report annotation and Events.
//!
//! Every `now` here is the time since some fixed moment, on a clock that is never set back.

mod allowance;
mod announcer;
mod conditions;
mod flapping;
mod novelty;
mod outbox;
mod pacer;
mod publisher;
mod summary;

pub use allowance::Allowance;
pub use conditions::{AreaCondition, conditions};
pub use novelty::Novelty;
pub use outbox::{Notice, NoticeKind, Outbox, Queued};
pub use pacer::{Due, Essence, Pacer};
pub use publisher::{Decision, Publisher, Update};
pub use summary::{Line, Summary};
