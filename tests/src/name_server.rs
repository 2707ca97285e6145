//! A stand-in for cluster DNS.

use std::net::UdpSocket;

use crate::Lab;

pub const NAME_SERVER: &str = "10.96.0.10";

impl Lab {
    /// Answers each query with no error and no record, which is enough for the probe.
    pub fn serve_dns(&self) {
        const IS_AN_ANSWER: u8 = 0x80;
        self.sh(&format!("ip address add {NAME_SERVER}/32 dev lo"));
        let socket = UdpSocket::bind((NAME_SERVER, 53)).expect("the name server's port");
        std::thread::spawn(move || {
            let mut message = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut message) {
                message[2] |= IS_AN_ANSWER;
                let _counts_as_lost = socket.send_to(&message[..length], client);
            }
        });
    }
}
