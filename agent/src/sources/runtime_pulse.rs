//! Asks the runtime a small question between its readings, since nothing announces that it has frozen.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::engine::{Context, glances};
use crate::host::cri;
use crate::host::grpc::Grpc;

/// A later answer only has the runtime read, which waits for the whole deadline.
const PATIENCE: Duration = Duration::from_millis(500);

/// The socket of a runtime that answered at its last reading.
#[derive(Clone, Default)]
pub struct Pulse(Rc<RefCell<Option<String>>>);

impl Pulse {
    pub fn expect_at(&self, socket: Option<String>) {
        self.0.replace(socket);
    }

    pub async fn keep_taking(self, context: Context) {
        let mut connection: Option<(String, Grpc)> = None;
        loop {
            tokio::time::sleep(context.beat.until_next(glances::period(&context.config()))).await;
            let Some(socket) = self.0.borrow().clone() else {
                continue;
            };
            let kept = connection.take().filter(|(known, _)| *known == socket);
            let ask = async {
                let grpc = match kept {
                    Some((_, grpc)) => grpc,
                    None => cri::connect(&context.root, &socket).await?,
                };
                cri::list_nothing(&grpc).await?;
                anyhow::Ok(grpc)
            };
            match tokio::time::timeout(PATIENCE, Box::pin(ask)).await {
                Ok(Ok(grpc)) => connection = Some((socket, grpc)),
                _ => context.trigger.notify_one(),
            }
        }
    }
}
