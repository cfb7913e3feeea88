//! The context of a distributed trace, as the W3C's `traceparent` header has it.

use std::fmt;

/// A span of a trace, under which more work is to hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    /// The trace. It is never 0.
    pub trace_id: u128,
    /// The span. It is never 0.
    pub span_id: u64,
    /// See [`Self::SAMPLED`]. The other bits are passed on.
    pub flags: u8,
}

impl TraceParent {
    /// The name of the header.
    pub const HEADER: &str = "traceparent";
    /// The name of the variable.
    pub const VARIABLE: &str = "TRACEPARENT";
    /// The flag by which a caller says that it records the trace.
    pub const SAMPLED: u8 = 1;

    /// Reads a header's value. The specification has a malformed one ignored, and not refused.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim_matches([' ', '\t']).split('-');
        let mut number = |digits: usize| {
            let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
        // A later version may add fields.
        let is_whole = version != 0xff && (version > 0 || fields.next().is_none());
        let parent = Self { trace_id, span_id: span_id as u64, flags: flags as u8 };
        (is_whole && trace_id != 0 && span_id != 0).then_some(parent)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-000000000000000000000000000000a1-00000000000000b2-03";

    #[test]
    fn it_is_written_as_it_was_read_but_in_the_known_version() {
        for text in [GOOD.into(), format!(" {GOOD}\t"), format!("cc{}-more", &GOOD[2..])] {
            assert_eq!(TraceParent::parse(&text).unwrap().to_string(), GOOD);
        }
    }

    #[test]
    fn a_malformed_one_is_none() {
        let changes = [("a1", "00"), ("b2", "00"), ("a1", "A1"), ("a1", "é"), ("-03", "-+3"), ("-03", "")];
        let others =
            [String::new(), format!("{GOOD}-more"), format!("ff{}", &GOOD[2..]), format!("{GOOD},{GOOD}")];
        for text in changes.map(|(old, new)| GOOD.replace(old, new)).into_iter().chain(others) {
            assert_eq!(TraceParent::parse(&text), None, "{text}");
        }
    }
}
