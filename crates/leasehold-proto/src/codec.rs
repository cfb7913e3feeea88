//! The codec of the generated client and server: Protocol Buffers, with small buffers.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

/// A buffer grows to fit a message. Its first size is what the stream of an idle worker holds, by default 8 KiB.
const FIRST_BYTES: usize = 512;
/// Messages that are ready are gathered up to this size, as they are by default.
const GATHERED_BYTES: usize = 32 << 10;

pub(crate) struct Frugal<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Frugal<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> Codec for Frugal<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Sent, Received>::raw_encoder(BufferSettings::new(FIRST_BYTES, GATHERED_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<Sent, Received>::raw_decoder(BufferSettings::new(FIRST_BYTES, GATHERED_BYTES))
    }
}
