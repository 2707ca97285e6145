//! A connection to systemd itself, for a node with no system bus.
//!
//! There systemd gives its well-known name, `org.freedesktop.systemd1`, as the sender of each message. zbus parses that
//! header field as a unique name, which has to start with a colon, and closes the connection at the first message. It
//! has no setting for this, and no way to build a message that skips the parser.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use zbus::Connection;
use zbus::connection::Builder;

pub async fn connect(systemd: UnixStream) -> anyhow::Result<Connection> {
    let (for_zbus, for_relay) = UnixStream::pair()?;
    tokio::spawn(relay(systemd, for_relay));
    Ok(Builder::unix_stream(for_zbus.into_std()?).p2p().build().await?)
}

/// Passes the bytes through, with the first letter of the sender turned into a colon.
async fn relay(mut systemd: UnixStream, mut zbus: UnixStream) -> std::io::Result<()> {
    let (mut from_systemd, mut to_systemd) = systemd.split();
    let (mut from_zbus, mut to_zbus) = zbus.split();
    let replies = async {
        let mut buffer = vec![0; 4096];
        let mut last_eight = [0; 8];
        while let length @ 1.. = from_systemd.read(&mut buffer).await? {
            rename_sender(&mut buffer[..length], &mut last_eight);
            to_zbus.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = replies => ended,
        ended = tokio::io::copy(&mut from_zbus, &mut to_systemd) => ended.map(drop),
    }
}

/// `last_eight` carries over, since a read can end in the middle of the field.
fn rename_sender(bytes: &mut [u8], last_eight: &mut [u8; 8]) {
    // The sender field's code, its signature "s", and the length of systemd's name.
    let length = 24_u32.to_ne_bytes();
    let before_name = [7, 1, b's', 0, length[0], length[1], length[2], length[3]];
    for byte in bytes {
        if *last_eight == before_name {
            *byte = b':';
        }
        last_eight.rotate_left(1);
        last_eight[7] = *byte;
    }
}
