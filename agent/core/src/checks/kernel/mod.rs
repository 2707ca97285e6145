pub mod crashes;
pub mod filesystems;
pub mod hardware;
pub mod hung_tasks;
pub mod oom_kills;
