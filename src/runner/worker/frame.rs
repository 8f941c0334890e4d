//! The framing of a worker's messages. `python/worker/qf_channel.py` is the other end.

use std::io::{self, Read, Write};

use super::room;

const MAGIC: [u8; 4] = *b"QFZ1";

/// A JSON header, and the bytes of its arrays.
pub struct Message {
    pub header: Vec<u8>,
    /// Or why there was no room for them.
    pub payload: Result<Vec<u8>, String>,
}

pub fn write(pipe: &mut impl Write, header: &[u8], payload: &[u8]) -> io::Result<()> {
    let [header_length, payload_length] = [header, payload].map(|part| (part.len() as u64).to_le_bytes());
    pipe.write_all(&[&MAGIC[..], &header_length, &payload_length, header].concat())?;
    pipe.write_all(payload)
}

fn read_array<const N: usize>(pipe: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    pipe.read_exact(&mut bytes).map(|()| bytes)
}

/// Skips a part that has no room, so that the next message can still be read.
fn read_part(pipe: &mut impl Read, length: u64) -> io::Result<Result<Vec<u8>, String>> {
    // Decoding makes a second copy.
    if let Err(lack) = room::check((length as usize).saturating_mul(2)) {
        return io::copy(&mut pipe.take(length), &mut io::sink()).map(|_| Err(lack));
    }
    let mut bytes = vec![0; length as usize];
    pipe.read_exact(&mut bytes).map(|()| Ok(bytes))
}

pub fn read(pipe: &mut impl Read) -> io::Result<Message> {
    if read_array(pipe)? != MAGIC {
        return Err(io::Error::other("it broke the protocol"));
    }
    let [header, payload] = [read_array(pipe)?, read_array(pipe)?].map(u64::from_le_bytes);
    Ok(Message { header: read_part(pipe, header)?.map_err(io::Error::other)?, payload: read_part(pipe, payload)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed() -> Vec<u8> {
        let mut bytes = vec![];
        write(&mut bytes, b"{}", b"arrays").unwrap();
        bytes
    }

    #[test]
    fn a_message_is_read_whole_or_not_at_all() {
        let bytes = framed();
        let message = read(&mut &bytes[..]).unwrap();
        assert_eq!((message.header, message.payload), (b"{}".into(), Ok(b"arrays".into())));
        assert!((0..bytes.len()).all(|length| read(&mut &bytes[..length]).is_err()));
        assert_eq!(read(&mut &bytes[1..]).err().unwrap().to_string(), "it broke the protocol");
    }

    #[test]
    fn a_payload_too_large_for_memory_is_not_allocated() {
        let mut bytes = framed();
        bytes[12..20].copy_from_slice(&(1u64 << 50).to_le_bytes());
        assert!(read(&mut &bytes[..]).unwrap().payload.unwrap_err().contains("MB of memory"));
    }
}
